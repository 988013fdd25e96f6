"""The array and path types that the whole package shares."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: An array whose dtype depends on the input, such as real or complex signals in either precision.
type Array = NDArray[Any]
type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type ComplexArray = NDArray[np.complex128]
type Complex64Array = NDArray[np.complex64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
type PathLike = str | os.PathLike[str]
