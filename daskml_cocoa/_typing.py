"""Names for the kinds of data that this package takes, passes around and returns.

Only type checkers see their definitions. SciPy, pandas and Dask are unannotated or skipped, so mypy
checks only the NumPy side of each, and `stubs/` tells it what `issparse` proves.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: In a kernel, where `np.int64(0)` spares numba a compilation for the literal 0.
Integer: TypeAlias = Any

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    import scipy.sparse as sp

    class _Convertible(Protocol):
        """What NumPy can convert, such as a table or a column of Polars or Arrow."""

        def __array__(self) -> Array: ...

        def __len__(self) -> int: ...

    Sparse: TypeAlias = sp.csr_array | sp.csc_array | sp.csr_matrix | sp.csc_matrix
    #: Numbers in memory, in two dimensions.
    Matrix: TypeAlias = Array | Sparse
    #: A table or one column of it, in memory or lazy.
    Frame: TypeAlias = pd.DataFrame | pd.Series | dd.DataFrame | dd.Series
    Lazy: TypeAlias = da.Array | dd.DataFrame | dd.Series
    #: An input or a chunk of it, once lists and other libraries' tables have been converted.
    Shaped: TypeAlias = Array | sp.sparray | sp.spmatrix | da.Array | Frame
    #: What a user may give.
    Data: TypeAlias = Shaped | _Convertible | Sequence[Any]
    #: Predictions, which are lazy if the rows were.
    Predicted: TypeAlias = Array | da.Array
else:  # Dask and pandas are slow to import, and pandas is optional
    Sparse = Matrix = Frame = Lazy = Shaped = Data = Predicted = object
