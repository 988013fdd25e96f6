"""Radial, spiral and Cartesian trajectories, as arrays (samples, points, 2) in cycles per field of view."""

import numpy as np

from epgnet._utils import validation
from epgnet._utils.types import Array, Float32Array
from epgnet.reconstruction.kspace import ImageShape, check_point_count, check_shape
from epgnet.sequence import MAX_PULSE_COUNT

_INVERSE_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2
#: A spoke repeats after half a turn, and a spiral arm after a whole one.
_SPOKE_ANGLE_RAD = np.pi * _INVERSE_GOLDEN_RATIO
_SPIRAL_ANGLE_RAD = 2 * np.pi * (1 - _INVERSE_GOLDEN_RATIO)
#: The limit on `spokes` and `interleaves`. It is more than the largest image needs for full sampling.
_MAX_READOUT_COUNT = 4096
#: The distance between a spiral's points in cycles per field of view, which is twofold oversampling.
_SPIRAL_POINT_SPACING = 0.5
#: A spiral's arc length is integrated over this many radii.
_ARC_LENGTH_NODE_COUNT = 4096


def radial(shape: int | ImageShape, samples: int, spokes: int = 1) -> Float32Array:
    """Build spokes through the centre, each 111.25 degrees from the last, with twofold readout oversampling.

    Args:
        shape: The image's (rows, columns), or one number for a square. Voxels are taken to be square.
        samples: The number of pulses that are read out, `sequence.n_samples`.
        spokes: The number of spokes for each sample, as from that many repetitions of the sequence.

    Returns:
        Positions (samples, points, 2) in cycles per field of view.

    Raises:
        ValueError: If an argument is out of range, or there would be too many points.
    """
    image_shape = check_shape(shape)
    spoke_count = validation.check_integer("spokes", spokes, 1, _MAX_READOUT_COUNT)
    longer_side = max(image_shape)
    spoke = np.arange(-longer_side, longer_side) / longer_side
    return _rotate_readout(spoke, _SPOKE_ANGLE_RAD, image_shape, samples, readouts_per_sample=spoke_count)


def spiral(shape: int | ImageShape, samples: int, interleaves: int = 48) -> Float32Array:
    """Build one Archimedean spiral arm for each sample, 137.5 degrees from the last.

    Points lie half a cycle per field of view apart along the arm. No gradient limits are modelled.

    Args:
        shape: The image's (rows, columns), or one number for a square. Voxels are taken to be square.
        samples: The number of pulses that are read out, `sequence.n_samples`.
        interleaves: The number of arms that would sample one image fully.

    Returns:
        Positions (samples, points, 2) in cycles per field of view.

    Raises:
        ValueError: If an argument is out of range, or there would be too many points.
    """
    image_shape = check_shape(shape)
    interleave_count = validation.check_integer("interleaves", interleaves, 1, _MAX_READOUT_COUNT)
    max_radius = max(image_shape) / 2
    total_angle_rad = 2 * np.pi * max_radius / interleave_count

    # Radii are relative to `max_radius`. Those of the points are equally spaced in arc length.
    node_radii = np.linspace(0, 1, _ARC_LENGTH_NODE_COUNT)
    arc_lengths = max_radius * np.cumsum(np.hypot(1, total_angle_rad * node_radii)) / node_radii.size
    point_arc_lengths = np.arange(0, arc_lengths[-1], _SPIRAL_POINT_SPACING)
    radii = np.interp(point_arc_lengths, arc_lengths - arc_lengths[0], node_radii)
    arm = radii * np.exp(1j * total_angle_rad * radii)
    return _rotate_readout(arm, _SPIRAL_ANGLE_RAD, image_shape, samples, readouts_per_sample=1)


def cartesian(shape: int | ImageShape, samples: int) -> Float32Array:
    """Build one row of k-space for each sample, in order, and start again after the last row.

    Args:
        shape: The image's (rows, columns), or one number for a square.
        samples: The number of pulses that are read out, `sequence.n_samples`.

    Returns:
        Positions (samples, columns, 2) in cycles per field of view.

    Raises:
        ValueError: If an argument is out of range, or there would be too many points.
    """
    row_count, column_count = check_shape(shape)
    sample_count = validation.check_integer("samples", samples, 1, MAX_PULSE_COUNT)
    check_point_count(sample_count * column_count)
    row_positions = np.arange(sample_count)[:, None] % row_count - row_count // 2
    column_positions = np.arange(column_count) - column_count // 2
    return np.stack(np.broadcast_arrays(row_positions, column_positions), axis=-1, dtype=np.float32)


def _rotate_readout(
    readout: Array, increment_rad: float, shape: ImageShape, sample_count: int, readouts_per_sample: int
) -> Float32Array:
    """Return copies of `readout`, a path in the complex unit disc, each `increment_rad` from the last."""
    readout_count = (
        validation.check_integer("samples", sample_count, 1, MAX_PULSE_COUNT) * readouts_per_sample
    )
    check_point_count(readout_count * readout.size)
    rotations = np.exp(1j * increment_rad * np.arange(readout_count))
    paths = np.outer(rotations, readout).reshape(sample_count, -1)
    return np.stack([paths.real * shape[0] / 2, paths.imag * shape[1] / 2], axis=-1, dtype=np.float32)
