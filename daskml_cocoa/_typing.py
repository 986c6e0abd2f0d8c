"""Names for the kinds of array that this package passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-D NumPy array, or a SciPy CSR or CSC array
Data: TypeAlias = Any  # what a user gives: NumPy, SciPy, pandas or Dask
#: In a kernel, where `np.int64(0)` spares numba a compilation for the literal 0.
Integer: TypeAlias = Any
