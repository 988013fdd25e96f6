"""Convert a stack, such as a stack of stars, to slices: sort its partitions, and transform them along z."""

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.messages import Message, format_argument_value, format_keyword
from epgnet._utils.types import Array, IndexArray
from epgnet.files.raw.readouts import Readouts
from epgnet.files.raw.sorting import split_into_trains
from epgnet.sequence import Sequence

#: Readouts whose positions differ by more than this rounding error are not from one stationary slab.
_SLAB_POSITION_TOLERANCE_MM = 0.01
#: The rounding error allowed between the partitions' in-plane trajectories, in cycles per field of view.
_TRAJECTORY_TOLERANCE_CYCLES = 0.05
#: The limit on the relative root-mean-square difference between the partitions' signals. The transform along
#: z assumes equal signals, but trains that follow each other never start from exactly the same state.
_MAX_SIGNAL_DIFFERENCE = 0.05
#: The typical tissue for which those signals are simulated.
_REFERENCE_T1_MS = 1000
_REFERENCE_T2_MS = 70
#: Keeps the sum of the weights positive if all data are zero.
_MIN_WEIGHT = 1e-30


def sort_by_partition(
    readouts: Readouts, partition_steps: Array, trajectory: Array, sample_count: int
) -> IndexArray:
    """Sort the readouts of a stack.

    Args:
        readouts: The readouts.
        partition_steps: Each readout's step along z, counted from the centre of k-space.
        trajectory: In-plane positions (readouts, points, 2), in cycles per field of view.
        sample_count: The number of samples in the sequence. If it spans the whole stack, each partition has
            only a fraction of them.

    Returns:
        The readouts' indices, (partitions, trains, samples).

    Raises:
        ValueError: If there are several slabs, a partition is missing, or their trajectories differ.
    """
    file_name = readouts.file_name
    if readouts.poses is not None:
        position_range_mm = np.ptp(readouts.poses[:, 3], axis=0).max()
        if position_range_mm > _SLAB_POSITION_TOLERANCE_MM:
            raise ValueError(
                f"{file_name} holds several slabs, or one that moves. Pass a file with one slab."
            )
    unique_steps = np.unique(partition_steps)
    if (np.diff(unique_steps) != 1).any() or not unique_steps[0] <= 0 <= unique_steps[-1]:
        raise ValueError(
            f"{file_name} samples {unique_steps.size} partitions from {unique_steps[0]:g} to "
            f"{unique_steps[-1]:g}, so it skips some. A stack is reconstructed slice by slice, which needs "
            "every partition, the central one included."
        )
    groups = linalg.group_equal_values(partition_steps)
    is_one_train = len(partition_steps) == sample_count
    partition_sample_count = len(groups[0]) if is_one_train else sample_count
    readout_indices = split_into_trains(readouts, groups, partition_sample_count, "partition")
    for step, indices in zip(unique_steps, readout_indices, strict=True):
        if np.abs(trajectory[indices] - trajectory[readout_indices[0]]).max() > _TRAJECTORY_TOLERANCE_CYCLES:
            raise ValueError(
                f"Partitions {unique_steps[0]:g} and {step:g} of {file_name} have different trajectories. "
                "A stack is reconstructed slice by slice, which needs the same trajectory in every partition."
            )
    return readout_indices


def restrict_to_strongest_partition(
    sequence: Sequence, readouts: Readouts, readout_indices: IndexArray
) -> Sequence:
    """Restrict a sequence that spans a whole stack to the samples of one partition.

    Args:
        sequence: The sequence, which has one sample for each readout.
        readouts: The readouts.
        readout_indices: Their indices, (partitions, 1, samples).

    Returns:
        The sequence, sampled only in the partition whose data have the most energy.

    Raises:
        ValueError: If the sequence gives the partitions different signals.
    """
    from epgnet.epg import EPG

    sample_indices = readout_indices[:, 0]
    energies = np.array([_compute_energy(readouts, indices) for indices in sample_indices], float)
    strongest_index = energies.argmax()
    signals = EPG().simulate(sequence, _REFERENCE_T1_MS, _REFERENCE_T2_MS).signal[sample_indices]
    differences = linalg.compute_norms(signals - signals[strongest_index])
    rms_difference = np.sqrt(np.average(differences**2, weights=energies + _MIN_WEIGHT))
    relative_difference = rms_difference / linalg.compute_norms(signals[strongest_index])
    if relative_difference > _MAX_SIGNAL_DIFFERENCE:
        raise ValueError(
            f"The sequence gives the partitions of {readouts.file_name} signals that differ by "
            f"{relative_difference:.0%}, and the limit is {_MAX_SIGNAL_DIFFERENCE:.0%}. A stack is "
            "reconstructed slice by slice, which needs the same train in every partition, from the same "
            "initial state: wait longer between trains, or begin with one that is not read out."
        )
    is_sampled = np.zeros(len(sequence), bool)
    is_sampled[np.flatnonzero(sequence.sampled)[sample_indices[strongest_index]]] = True
    return sequence.replace(sampled=is_sampled)


def _compute_energy(readouts: Readouts, indices: IndexArray) -> float:
    """Return the sum of the squared magnitudes in the readouts `indices`."""
    return sum(np.vdot(readouts.data[index], readouts.data[index]).real for index in indices)


def transform_partitions_to_slices(
    data: list[Array], readout_indices: IndexArray, first_step: float, fourier_sign: int
) -> None:
    """Apply the inverse Fourier transform along z, in place: partition n becomes slice n.

    Args:
        data: For each readout, complex values (coils, points).
        readout_indices: Indices into `data`, (partitions, trains, samples).
        first_step: The first partition's step along z, counted from the centre of k-space.
        fourier_sign: The sign in the exponent of the scanner's transform.
    """
    partition_count = len(readout_indices)
    slice_offsets = np.arange(partition_count) - partition_count // 2
    steps = np.arange(partition_count) + first_step
    matrix = np.exp(-fourier_sign * 2j * np.pi * np.outer(slice_offsets, steps) / partition_count)
    matrix = (matrix / np.sqrt(partition_count)).astype(np.complex64)
    for indices in readout_indices.reshape(partition_count, -1).T:
        transformed = np.tensordot(matrix, [data[index] for index in indices], 1)
        for index, values in zip(indices, transformed, strict=True):
            data[index][...] = values


def select_uniform_slices(
    slice_indices: IndexArray, slice_count: int, slab_mm: float | None, uniform_mm: float, is_explicit: bool
) -> IndexArray:
    """Select the slices within the central part of a slab, where the sequence's preparations are uniform.

    Args:
        slice_indices: The slices to select from.
        slice_count: The number of slices in the slab.
        slab_mm: The thickness of the slab, or None if it is unknown.
        uniform_mm: The thickness of the central part.
        is_explicit: Whether the user passed `slice_indices`, so that none may be dropped.

    Returns:
        Those of `slice_indices` that lie within the central part. The central slice always does.

    Raises:
        ValueError: If `slab_mm` is None, or an explicit slice lies outside the central part.
    """
    if slab_mm is None:
        raise ValueError(
            Message(
                f"The sequence is valid only in the central {uniform_mm:g} mm of its slab, and no file "
                "states the slab's thickness. Pass it with ",
                format_keyword("fov_mm"),
                ".",
            )
        )
    outer_edges_mm = (np.abs(np.arange(slice_count) - slice_count // 2) + 0.5) * slab_mm / slice_count
    uniform_indices = np.flatnonzero(outer_edges_mm <= max(uniform_mm / 2, outer_edges_mm.min()))
    is_uniform = np.isin(slice_indices, uniform_indices)
    if is_explicit and not is_uniform.all():
        raise ValueError(
            Message(
                format_argument_value("slices", str(slice_indices[~is_uniform][0])),
                f" lies outside the central {uniform_mm:g} mm, where the sequence's preparations act as "
                f"simulated. Use {uniform_indices[0]} to {uniform_indices[-1]}.",
            )
        )
    return slice_indices[is_uniform]
