"""Compute the gradient moment, in cycles per metre, at any time of a Pulseq file."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import Array, FloatArray, IndexArray
from epgnet.files.pulseq.parser import PulseqFile

#: A moment of at most this many cycles per metre is rounding error, and counts as zero.
NEGLIGIBLE_MOMENT = 1e-6
#: The gap between shapes on their common time axis, so that the end of one is not the start of the next.
_SHAPE_GAP_S = 1e-3
#: The lower bound on the duration of a segment, which avoids division by zero at a step.
_MIN_SEGMENT_S = 1e-12


class _GradientShape(NamedTuple):
    """The vertices of a piecewise-linear waveform, whose values are relative to the event's amplitude."""

    times_s: FloatArray
    values: FloatArray

    def compute_cumulative_areas(self) -> FloatArray:
        """Return the integral up to each vertex."""
        segment_areas = np.diff(self.times_s) * (self.values[1:] + self.values[:-1]) / 2
        return np.append(0, np.cumsum(segment_areas))


class GradientIntegrator:
    """Integrates the gradients of a file.

    Every gradient event is an amplitude times a piecewise-linear shape. The unique shapes are concatenated
    on one time axis, so that a single binary search evaluates any number of moments.

    Args:
        file: The parsed file.
        quaternions: The unit quaternion that rotates the gradients of each block, (blocks, 4).

    Attributes:
        event_indices: The gradient event on each axis of each block, or 0 for none, (blocks, 3).
        quaternions: As above.
        end_s: The time in each block at which its last gradient ends.

    Raises:
        ValueError: If a gradient event or its shape is missing or damaged.
    """

    def __init__(self, file: PulseqFile, quaternions: FloatArray) -> None:
        shapes, self._shape_indices = _read_gradient_shapes(file)
        self._amplitudes = _concatenate_column(file, "amplitude")
        self._delays_s = _concatenate_column(file, "delay")
        event_ids = np.stack([file.blocks[axis] for axis in "xyz"], axis=1)
        self.event_indices = file.find_ids(event_ids, _concatenate_column(file, "id"), "gradient")
        self.quaternions = quaternions

        self._shape_durations_s = np.array([shape.times_s[-1] for shape in shapes])
        self._shape_starts_s = np.cumsum(self._shape_durations_s + _SHAPE_GAP_S) - self._shape_durations_s
        self._vertex_times_s = np.concatenate(
            [shape.times_s + start_s for shape, start_s in zip(shapes, self._shape_starts_s, strict=True)]
        )
        self._vertex_values = np.concatenate([shape.values for shape in shapes])
        self._vertex_areas = np.concatenate([shape.compute_cumulative_areas() for shape in shapes])
        segment_durations_s = np.maximum(np.diff(self._vertex_times_s), _MIN_SEGMENT_S)
        self._slew_rates = np.append(np.diff(self._vertex_values) / segment_durations_s, 0)

        event_ends_s = self._delays_s + self._shape_durations_s[self._shape_indices]
        self.end_s = event_ends_s[self.event_indices].max(axis=1)
        block_moments = self.compute_block_moments(np.arange(len(self.event_indices)), self.end_s)
        self._block_start_moments = np.cumsum(block_moments, axis=0) - block_moments

    def compute_block_moments(self, block_indices: IndexArray, times_s: FloatArray) -> FloatArray:
        """Integrate the gradients from the start of each block.

        Args:
            block_indices: The blocks.
            times_s: Times from the start of each block: the shape of `block_indices`, optionally with
                further axes.

        Returns:
            The moments, (*times_s.shape, 3).
        """
        extra_axes = (1,) * (times_s.ndim - block_indices.ndim)
        block_indices = block_indices.reshape(block_indices.shape + extra_axes)
        moments = np.zeros((*np.broadcast_shapes(block_indices.shape, times_s.shape), 3))
        for axis in range(3):
            event_indices = self.event_indices[block_indices, axis]
            if event_indices.any():
                moments[..., axis] = self._integrate_events(event_indices, times_s)
        scalar_part = self.quaternions[block_indices, :1]
        vector_part = self.quaternions[block_indices, 1:]
        if vector_part.any():
            moments += 2 * np.cross(vector_part, np.cross(vector_part, moments) + scalar_part * moments)
        return moments

    def compute_total_moments(self, block_indices: IndexArray, times_s: FloatArray) -> FloatArray:
        """Integrate the gradients from the start of the file.

        Args:
            block_indices: The blocks.
            times_s: One time from the start of each block.

        Returns:
            The moments, (*times_s.shape, 3).
        """
        return self._block_start_moments[block_indices] + self.compute_block_moments(block_indices, times_s)

    def _integrate_events(self, event_indices: IndexArray, times_s: FloatArray) -> FloatArray:
        """Return the area of each gradient event up to `times_s` after the start of its block."""
        shape_indices = self._shape_indices[event_indices]
        axis_times_s = self._shape_starts_s[shape_indices] + np.clip(
            times_s - self._delays_s[event_indices], 0, self._shape_durations_s[shape_indices]
        )
        vertex_indices = np.searchsorted(self._vertex_times_s, axis_times_s, side="right") - 1
        elapsed_s = axis_times_s - self._vertex_times_s[vertex_indices]
        mean_values = self._vertex_values[vertex_indices] + elapsed_s * self._slew_rates[vertex_indices] / 2
        areas = self._vertex_areas[vertex_indices] + elapsed_s * mean_values
        return self._amplitudes[event_indices] * areas


def find_unique_rows(*columns: Array) -> tuple[IndexArray, IndexArray]:
    """Group the equal rows of a table.

    Args:
        *columns: The table's columns, each (rows,) or (rows, n).

    Returns:
        The index of the first row of each group, and the index of each row's group.
    """
    _, first_indices, group_indices = np.unique(
        np.column_stack(columns), axis=0, return_index=True, return_inverse=True
    )
    return first_indices, group_indices.ravel()


def _concatenate_column(file: PulseqFile, name: str) -> FloatArray:
    """Return a column of all gradient events: 0 for no gradient, then [TRAP], then [GRADIENTS]."""
    return np.concatenate([[0], file.tables["TRAP"][name], file.tables["GRADIENTS"][name]])


def _read_gradient_shapes(file: PulseqFile) -> tuple[list[_GradientShape], IndexArray]:
    """Return the unique shapes, and the shape index of each event, ordered as by `_concatenate_column`."""
    trapezoids = file.tables["TRAP"]
    arbitrary = file.tables["GRADIENTS"]
    trapezoid_rows, trapezoid_groups = find_unique_rows(
        trapezoids["rise"], trapezoids["flat"], trapezoids["fall"]
    )
    arbitrary_rows, arbitrary_groups = find_unique_rows(arbitrary["amplitude_shape"], arbitrary["time_shape"])
    shapes = [_GradientShape(np.zeros(2), np.zeros(2))]  # for an axis with no gradient
    for row in trapezoid_rows:
        times_s = np.cumsum([0, trapezoids["rise"][row], trapezoids["flat"][row], trapezoids["fall"][row]])
        shapes.append(_GradientShape(times_s, np.array([0.0, 1, 1, 0])))
    for row in arbitrary_rows:
        shapes.append(
            _read_arbitrary_shape(file, arbitrary["amplitude_shape"][row], arbitrary["time_shape"][row])
        )
    return shapes, np.concatenate([[0], 1 + trapezoid_groups, 1 + trapezoid_rows.size + arbitrary_groups])


def _read_arbitrary_shape(file: PulseqFile, shape_id: float, time_shape_id: float) -> _GradientShape:
    """Read a waveform. `time_shape_id` is 0 for one sample per raster step, -1 for two, or a shape's id."""
    values = file.read_shape(shape_id)
    if time_shape_id > 0:
        explicit_times = file.read_time_shape(time_shape_id, values.size)
        vertex_times = np.append([0, explicit_times[0]], explicit_times)
        return _GradientShape(vertex_times * file.gradient_raster_s, np.append([0, 0], values))
    is_oversampled = time_shape_id < 0
    sample_times = (np.arange(values.size) + 1) / 2 if is_oversampled else np.arange(values.size) + 0.5
    vertex_times = np.concatenate([[0], sample_times, [sample_times[-1] + 0.5]])
    return _GradientShape(vertex_times * file.gradient_raster_s, np.pad(values, 1, "edge"))
