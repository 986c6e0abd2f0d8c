"""All that we use of the private parts of Dask's collections.

`tests/data/test_dask.py` checks what it assumes of them. `expressions` is apart from `shuffles`
only because it cannot be imported without pandas, which is optional.
"""
