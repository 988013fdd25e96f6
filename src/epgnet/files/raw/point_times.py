"""The time after TE of each point of a readout, which a correction of off-resonance needs."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import Array, FloatArray, IndexArray

#: `write_raw` sets this XML user parameter to 1 if `user_float[0]` holds the first point's time after TE in
#: ms. ISMRMRD's own field, `center_sample`, holds only a whole point within the readout.
FIRST_POINT_PARAMETER = "epgnet_user_float_0_is_first_point_ms"
#: The XML user parameter that holds `KSpace.b0_sign`.
B0_SIGN_PARAMETER = "epgnet_b0_sign"

#: Points are equally near the centre of k-space if their squared radii, in cycles, differ by less than this.
_SQUARED_RADIUS_TOLERANCE = 1e-3
#: Times are evenly spaced if they are within this of a line. At 1 kHz it is 0.006 rad.
_TIME_TOLERANCE_MS = 1e-3


class ReadoutTimes(NamedTuple):
    """The timing of readouts whose points are evenly spaced.

    Attributes:
        dwell_ms: The time between points, (readouts,).
        first_point_ms: The time of the first point after TE, (readouts,). If it is None, TE is at the point
            that is nearest to the centre of k-space.
    """

    dwell_ms: FloatArray
    first_point_ms: FloatArray | None

    def compute_point_times(self, readout_indices: IndexArray, positions: Array) -> FloatArray:
        """Compute the time of every point.

        Args:
            readout_indices: The readouts, (samples, trains).
            positions: Their trajectory (samples, trains, points, 2), in cycles per field of view.

        Returns:
            The times (samples, trains * points) after TE, or one row without that axis if all are equal.
        """
        dwell_ms = self.dwell_ms[readout_indices]
        if self.first_point_ms is None:
            squared_radii = np.einsum("...i,...i", positions, positions, dtype=np.float64)
            limits = squared_radii.min(axis=-1, keepdims=True) + _SQUARED_RADIUS_TOLERANCE
            first_point_ms = -dwell_ms * np.argmax(squared_radii <= limits, axis=-1)
        else:
            first_point_ms = self.first_point_ms[readout_indices]
        time_ms = first_point_ms[..., None] + dwell_ms[..., None] * np.arange(positions.shape[2])
        time_ms = time_ms.reshape(len(time_ms), -1)
        return time_ms[0] if np.ptp(time_ms, axis=0).max() < _TIME_TOLERANCE_MS else time_ms


def split_into_readouts(time_ms: FloatArray, sample_count: int) -> tuple[float, FloatArray]:
    """Describe the times of a `KSpace` as readouts with one dwell time, which is all that ISMRMRD can store.

    Args:
        time_ms: The times (points,) or (samples, points). A new readout starts wherever they fall.
        sample_count: The number of samples.

    Returns:
        The dwell time in ms, and the time of each readout's first point, (samples, readouts of a sample).

    Raises:
        ValueError: If the readouts differ in length, or their points are not evenly spaced.
    """
    rows_ms = np.atleast_2d(time_ms)
    readout_count = 1 + int(np.count_nonzero(np.diff(rows_ms[0]) < 0))
    point_count, remainder = divmod(rows_ms.shape[1], readout_count)
    if point_count > 1 and not remainder:
        readouts_ms = rows_ms.reshape(len(rows_ms), readout_count, point_count)
        elapsed_ms = readouts_ms - readouts_ms[..., :1]
        dwell_ms = float(elapsed_ms[0, 0, -1]) / (point_count - 1)
        if dwell_ms > 0 and np.abs(elapsed_ms - dwell_ms * np.arange(point_count)).max() < _TIME_TOLERANCE_MS:
            return dwell_ms, np.broadcast_to(readouts_ms[..., 0], (sample_count, readout_count))
    raise ValueError(
        "kspace.time_ms does not rise in equal steps through readouts of one length, so ISMRMRD cannot store "
        "it. Put the points in the order of acquisition, or leave time_ms out."
    )
