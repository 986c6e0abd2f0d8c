"""All that we use of the private parts of Dask's collections.

`tests/data/test_dask.py` checks what it assumes of them. Only `shuffles` can be imported without
pandas, which is optional, so import the others once there is a lazy frame.
"""
