"""Off-resonance during the readout, approximated by a few time segments.

A voxel at f Hz is multiplied by exp(2 pi i f t), which depends on both the voxel and the point of k-space, so
no Fourier transform can apply it. But it is nearly a weighted sum of its values at a few fixed times:

    exp(2 pi i f t) = sum over segments of weight(t) exp(2 pi i f t_segment).

Each term is a factor on the image, a transform, and a factor on the data (Sutton et al., IEEE TMI 2003). The
same expansion for the difference of two voxels' frequencies makes A^H A a sum of convolutions (Fessler et
al., IEEE TSP 2005).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline

from epgnet._utils import validation
from epgnet._utils.types import Array, FloatArray
from epgnet.reconstruction.kspace import ImageShape
from epgnet.reconstruction.sampling import PointIndices

#: The time of a transform is proportional to the number of segments, and so is the memory of A^H A.
MAX_SEGMENT_COUNT = 32
#: The largest error of the phase factor in A, for any voxel at any time.
_ENCODING_TOLERANCE = 1e-3
#: The same in A^H A. It is reached only between the two voxels with the most extreme frequencies.
_NORMAL_TOLERANCE = 1e-2
#: The weights are fitted and checked on a grid with this many frequencies and times: eight for each segment.
_GRID_SIZE = 8 * MAX_SEGMENT_COUNT + 1
#: Smaller relative singular values are dropped from that fit, since large weights amplify rounding errors.
_FIT_RCOND = 1e-6


class TimeSegment(NamedTuple):
    """One term of the expansion.

    Attributes:
        voxel_factors: The phase factor (rows, columns) of each voxel at the segment's time.
        point_weights: The segment's weight at each point. It broadcasts to (samples, points).
    """

    voxel_factors: Array
    point_weights: Array


#: The only segment of a scan without off-resonance.
ON_RESONANCE = TimeSegment(np.ones((1, 1), np.float32), np.ones((1, 1), np.float32))


@dataclass(frozen=True, eq=False)
class OffResonance:
    """A field map, and the times at which it acts.

    Attributes:
        b0_hz: The finite frequency (rows, columns) of each voxel, with the sign that it has in the data.
        time_ms: The time of each point: (samples, points), or (1, points) if all readouts have the same.
    """

    b0_hz: FloatArray
    time_ms: FloatArray

    @cached_property
    def encoding_segments(self) -> list[TimeSegment]:
        """The terms of A. Removing the central frequency first halves the bandwidth that they must cover."""
        center_hz = (self.b0_hz.min() + self.b0_hz.max()) / 2
        center_factors = _compute_phase_factors(center_hz, self.time_ms)
        segments = self._build_segments(center_hz, np.ptp(self.b0_hz) / 2, _ENCODING_TOLERANCE)
        return [TimeSegment(factors, weights * center_factors) for factors, weights in segments]

    @cached_property
    def normal_segments(self) -> list[TimeSegment]:
        """The terms of A^H A, whose weights are real."""
        return self._build_segments(0, np.ptp(self.b0_hz), _NORMAL_TOLERANCE)

    def select_points(self, points: PointIndices) -> Self:
        """Return the model of `points` alone, each as a readout of its own."""
        sample_indices, point_indices = points
        row_indices = sample_indices if len(self.time_ms) > 1 else 0
        return replace(self, time_ms=self.time_ms[row_indices, point_indices][:, None])

    def resample_field(self, shape: ImageShape, fov_scale: float | FloatArray) -> Self:
        """Return the model on a concentric grid of `shape`, with `fov_scale` times the field of view."""
        source_shape = np.array(self.b0_hz.shape)
        steps = fov_scale * source_shape / shape
        offsets = source_shape // 2 - steps * (np.array(shape) // 2)
        b0_hz = ndimage.affine_transform(self.b0_hz, np.diag(steps), offsets, shape, order=1, mode="nearest")
        return replace(self, b0_hz=b0_hz)

    def _build_segments(self, center_hz: float, max_offset_hz: float, tolerance: float) -> list[TimeSegment]:
        """Return the fewest segments that keep `tolerance` for frequencies within +-`max_offset_hz`."""
        middle_ms = (self.time_ms.min() + self.time_ms.max()) / 2
        half_duration_ms = np.ptp(self.time_ms) / 2
        interpolator = _fit_interpolator(2 * np.pi * max_offset_hz * half_duration_ms / 1000, tolerance)
        if interpolator is None:
            raise ValueError(
                f"b0_hz spans {validation.format_range(self.b0_hz)} Hz over a readout of "
                f"{2 * half_duration_ms:.4g} ms, which needs more than the limit of {MAX_SEGMENT_COUNT} time "
                "segments. Check that it is in Hz, and set it to NaN where it is noise, outside the object."
            )
        nodes, weight_spline = interpolator
        weights = weight_spline((self.time_ms - middle_ms) / (half_duration_ms or 1)).astype(np.float32)
        segment_times_ms = middle_ms + half_duration_ms * nodes
        return [
            TimeSegment(_compute_phase_factors(self.b0_hz - center_hz, time_ms), point_weights)
            for time_ms, point_weights in zip(segment_times_ms, weights, strict=True)
        ]


def _compute_phase_factors(frequency_hz: float | Array, time_ms: float | Array) -> Array:
    """Return exp(2 pi i f t) in single precision."""
    return np.exp(2j * np.pi / 1000 * frequency_hz * time_ms).astype(np.complex64)


def _fit_interpolator(max_phase_rad: float, tolerance: float) -> tuple[FloatArray, CubicSpline] | None:
    """Interpolate exp(i a u) in the time u from -1 to 1, for every a within +-`max_phase_rad`.

    Returns:
        The fewest Chebyshev nodes that keep `tolerance`, and the function from u to their least-squares
        weights, which are real because the band is symmetric. None if `MAX_SEGMENT_COUNT` are too few.
    """
    if max_phase_rad > np.pi / 2 * MAX_SEGMENT_COUNT:  # the nodes would be below the Nyquist rate
        return None
    grid = np.linspace(-1, 1, _GRID_SIZE)
    phase_rates = max_phase_rad * grid[_GRID_SIZE // 2 :, None]  # the negative ones are conjugates
    expected = np.exp(1j * phase_rates * grid)
    for node_count in range(1, MAX_SEGMENT_COUNT + 1):
        nodes = np.polynomial.chebyshev.chebpts1(node_count)
        node_values = np.exp(1j * phase_rates * nodes)
        inverse = np.linalg.pinv(np.vstack([node_values.real, node_values.imag]), _FIT_RCOND)
        weights = inverse @ np.vstack([expected.real, expected.imag])
        if np.abs(node_values @ weights - expected).max() <= tolerance:
            return nodes, CubicSpline(grid, weights, axis=1)
    return None
