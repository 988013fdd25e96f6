"""Load a scan's readouts, trajectory and noise, each with the reader for its file's format."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import Array, PathLike
from epgnet.files.images import read_images
from epgnet.files.paths import check_existing_file, get_suffix
from epgnet.files.raw import bart
from epgnet.files.raw.readouts import Readouts

if TYPE_CHECKING:
    from epgnet.files.pulseq import Trajectory


def resolve_path(path: PathLike) -> Path:
    """Find a raw data file.

    Args:
        path: The file. A BART file may be named without its suffix.

    Returns:
        The path of the existing file.

    Raises:
        ValueError: If there is no such file.
    """
    if isinstance(path, str | Path):
        cfl_path = f"{path}.cfl"
        if Path(cfl_path).expanduser().is_file() and not Path(path).expanduser().is_file():
            return check_existing_file(cfl_path)
    return check_existing_file(path)


def load_readouts(
    path: Path,
    sample_count: int,
    *,
    trajectory: PathLike | ArrayLike | None,
    noise_path: PathLike | None,
    pulseq_trajectory: "Trajectory | None",
    ignored_fields: list[str],
) -> Readouts:
    """Load the readouts of a scan, and add what other files state about them.

    Args:
        path: The ISMRMRD or BART file.
        sample_count: The number of samples in the sequence.
        trajectory: Positions (readouts, points, 2 or 3) that replace the file's, a file of them, or None.
        noise_path: A file of noise scans that replace the file's, or None.
        pulseq_trajectory: The trajectory of the scan's Pulseq file, or None.
        ignored_fields: The ISMRMRD counters and header fields to leave unread.

    Returns:
        The imaging readouts.

    Raises:
        ValueError: If a file cannot be read, or `trajectory` has another shape.
    """
    if isinstance(trajectory, str | Path):
        trajectory = resolve_path(trajectory)
    if _is_bart(path):
        if isinstance(trajectory, Path) and _is_bart(trajectory):
            readouts = bart.read_bart(path, trajectory, sample_count)
            trajectory = None  # `read_bart` has ordered it like the data
        else:
            readouts = bart.read_bart(path, None, sample_count)
    elif get_suffix(path) == ".dat":
        raise ValueError(f"{str(path)!r} looks like Siemens raw data. Convert it with siemens_to_ismrmrd.")
    else:
        from epgnet.files.raw.mrd import read_mrd

        readouts = read_mrd(path, pulseq_trajectory, ignored_fields)
    if trajectory is not None:
        readouts.trajectory = _load_trajectory(trajectory)
    if noise_path is not None:
        readouts.noise = _load_noise(resolve_path(noise_path), coil_count=len(readouts.data[0]))
    if pulseq_trajectory is not None:
        _apply_pulseq_samples(readouts, pulseq_trajectory)
        _apply_pulseq_slices(readouts, pulseq_trajectory)
    return readouts


def _is_bart(path: Path) -> bool:
    return get_suffix(path) in bart.SUFFIXES


def _load_noise(path: Path, coil_count: int) -> Array:
    """Return the noise samples (coils, points) of a BART or ISMRMRD file."""
    if _is_bart(path):
        return bart.read_noise(path)
    from epgnet.files.raw.mrd import read_noise

    return read_noise(path, coil_count)


def _load_trajectory(trajectory: PathLike | ArrayLike) -> Array:
    """Return positions (readouts, points, 2 or 3) from an array, or from the file at a `Path`."""
    values: ArrayLike
    if not isinstance(trajectory, Path):
        values = cast("ArrayLike", trajectory)
    elif _is_bart(trajectory):
        bart_values = bart.read_cfl(trajectory).real
        values = bart_values.reshape(*bart_values.shape[:2], -1, order="F").T
    else:
        values = read_images(trajectory)
    positions = validation.check_numeric("trajectory", values)
    if positions.ndim != 3 or positions.shape[2] not in (2, 3):
        raise ValueError(
            f"trajectory has shape {positions.shape}. Pass one of shape (readouts, points, 2 or 3)."
        )
    return positions


def _apply_pulseq_samples(readouts: Readouts, pulseq_trajectory: "Trajectory") -> None:
    """Take each readout's sample index from the Pulseq file, and drop the times that do not apply to it."""
    readouts.header_times_ms = {}  # a scanner fills these from its protocol, not from the Pulseq file
    if len(readouts.data) == pulseq_trajectory.sample.size:
        readouts.sample_indices = pulseq_trajectory.sample
    is_first_slice = pulseq_trajectory.slice_m == pulseq_trajectory.slice_m[0]
    if (np.diff(pulseq_trajectory.sample[is_first_slice]) == 0).any():
        readouts.time_stamps = None  # each sample is a separate scan, so no train has the sequence's times


def _apply_pulseq_slices(readouts: Readouts, pulseq_trajectory: "Trajectory") -> None:
    """Take each readout's slice from the Pulseq file, unless the raw data distinguish the slices."""
    has_several_poses = readouts.poses is not None and np.ptp(readouts.poses, axis=0).any()
    if not pulseq_trajectory.slice_m.any() or np.ptp(readouts.slice_indices) or has_several_poses:
        return
    offsets_mm = 1000 * np.resize(pulseq_trajectory.slice_m, len(readouts.data))
    readouts.slice_indices = np.unique(offsets_mm, return_inverse=True)[1]
    if readouts.poses is not None:
        readouts.poses[:, 3] += offsets_mm[:, None] * readouts.poses[:, 2]
