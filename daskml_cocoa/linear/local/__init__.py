"""Single-machine kernels. They take arrays, and know nothing of Dask."""
