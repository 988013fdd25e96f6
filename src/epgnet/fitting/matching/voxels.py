"""Read images a block of voxels at a time, whatever their memory layout, without copying them whole."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, FloatArray, IndexArray

#: An amplitude is estimated at these fractions of a voxel's length. A signal may cross zero at any one.
_AMPLITUDE_SAMPLE_FRACTIONS = (0.02, 0.17, 0.35, 0.58, 0.83)


class VoxelBlock(NamedTuple):
    """An array that contains the requested voxels. It may be a view of all the images.

    Attributes:
        values: The array (rows, length).
        row_indices: The row of each requested voxel.
        norms: Their norms before a lossy transform, or None if there is no such transform.
    """

    values: Array
    row_indices: IndexArray
    norms: FloatArray | None


class Voxels:
    """The voxels of some images, numbered in the order in which they lie in memory.

    Args:
        images: The data (..., length).
        transform: A matrix (length, width) that each voxel is multiplied by as it is read.
        is_lossy: Whether `transform` drops part of the voxel, which should still lower its score.
        preprocess: A function to apply to the voxels before `transform`, such as conjugation.

    Attributes:
        shape: The shape of a map: that of `images` without its last axis.
        length: The size of that last axis.
        count: The number of voxels.
    """

    def __init__(
        self,
        images: Array,
        transform: Array | None = None,
        is_lossy: bool = False,
        preprocess: Callable[[Array], Array] | None = None,
    ) -> None:
        self.shape = images.shape[:-1]
        self.length = images.shape[-1]
        self.count = int(np.prod(self.shape))
        self._axis_order = np.argsort([-abs(stride) for stride in images.strides[:-1]], kind="stable").astype(
            int
        )
        self._images = self._reorder_axes(images)
        self._transform = transform
        self._is_lossy = is_lossy
        self._preprocess = preprocess
        self._dtype = _choose_float_dtype(images.dtype)

    @property
    def is_complex(self) -> bool:
        """Whether the voxels are complex, as they are read."""
        return np.iscomplexobj(self.read_block(np.arange(0)).values)

    def flatten_map(self, values: Array) -> Array:
        """Return a map of `shape` as one value for each voxel (count)."""
        return values.transpose(*self._axis_order).ravel()

    def unflatten_map(self, values: Array) -> Array:
        """Return one value for each voxel (count) as a map of `shape`."""
        return values.reshape(self._images.shape[1:-1]).transpose(*np.argsort(self._axis_order))

    def read_block(self, voxel_indices: IndexArray) -> VoxelBlock:
        """Read voxels, and copy them only if they need a conversion.

        Args:
            voxel_indices: The voxels to read.

        Returns:
            An array that contains them, preprocessed and transformed.
        """
        is_unchanged = (
            self._transform is None and self._preprocess is None and self._images.dtype == self._dtype
        )
        if is_unchanged and self._images.flags.c_contiguous:
            return VoxelBlock(self._images.reshape(-1, self.length), voxel_indices, None)
        values = self._images[self._unravel_indices(voxel_indices)].astype(self._dtype, copy=False)
        norms = linalg.compute_norms(values) if self._is_lossy else None
        with np.errstate(invalid="ignore", over="ignore"):
            if self._preprocess is not None:
                values = self._preprocess(values)
            if self._transform is not None:
                values = linalg.multiply_rows(values, self._transform)
        return VoxelBlock(values, np.arange(voxel_indices.size), norms)

    def copy_voxels(self, voxel_indices: IndexArray) -> Array:
        """Return the voxels at `voxel_indices`, preprocessed and transformed, as a new array."""
        block = self.read_block(voxel_indices)
        return block.values[block.row_indices]

    def copy_voxels_from(self, array: Array, voxel_indices: IndexArray) -> Array:
        """Return the voxels at `voxel_indices` of another `array` of the images' shape, in any layout."""
        return self._reorder_axes(array)[self._unravel_indices(voxel_indices)]

    def estimate_amplitudes(self) -> FloatArray:
        """Return each voxel's sum of magnitudes over a few samples (count), or zero if that is not finite."""
        sample_indices = sorted({int(self.length * fraction) for fraction in _AMPLITUDE_SAMPLE_FRACTIONS})
        frames = (self._images[..., index].astype(self._dtype, copy=False) for index in sample_indices)
        amplitudes = sum(np.abs(frame).astype(np.float64).ravel() for frame in frames)
        return np.where(np.isfinite(amplitudes), amplitudes, 0)

    def _reorder_axes(self, array: Array) -> Array:
        """Order the axes as in the images' memory. A new first axis makes a single voxel indexable."""
        return array.transpose(*self._axis_order, -1)[None]

    def _unravel_indices(self, voxel_indices: IndexArray) -> tuple[IndexArray, ...]:
        return np.unravel_index(voxel_indices, self._images.shape[:-1])


def _choose_float_dtype(dtype: np.dtype) -> np.dtype:
    """Return the real or complex dtype to read `dtype` as: single precision if that holds every value."""
    is_single = dtype.itemsize <= {"c": 8, "f": 4}.get(dtype.kind, 2)
    if dtype.kind == "c":
        return np.dtype(np.complex64 if is_single else np.complex128)
    return np.dtype(np.float32 if is_single else np.float64)
