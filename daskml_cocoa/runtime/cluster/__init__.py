"""Shards on a Dask cluster: the client's side and the workers'."""
