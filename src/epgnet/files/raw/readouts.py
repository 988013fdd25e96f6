"""The contents of a raw data file, independent of its format."""

from dataclasses import dataclass, field

from epgnet._utils.memory import GIB, check_memory
from epgnet._utils.types import Array, FloatArray
from epgnet.files.raw.point_times import ReadoutTimes

#: Each readout is a NumPy array of its own, so their number costs time and memory whatever their size.
MAX_READOUTS = 2**22
#: The largest file. It is loaded whole.
MAX_FILE_BYTES = 64 * GIB


@dataclass
class ImageSpace:
    """The image that a file's header describes. Each array holds x (read), y (phase) and z (slice).

    Attributes:
        matrix: The number of voxels in the image.
        fov_mm: The image's field of view.
        encoded_matrix: The number of voxels that were encoded, which oversampling makes larger.
        encoded_fov_mm: The encoded field of view.
    """

    matrix: FloatArray
    fov_mm: FloatArray
    encoded_matrix: FloatArray
    encoded_fov_mm: FloatArray


@dataclass
class Readouts:
    """The imaging readouts of a file, in acquisition order. An attribute that the file lacks is None.

    Attributes:
        file_name: The quoted path, for messages.
        data: For each readout, complex values (coils, points).
        slice_indices: Each readout's slice counter.
        trajectory: Positions (readouts, points, 2 or 3), in the file's own unit.
        cartesian_trajectory: Positions (readouts, points, 2) from a Cartesian scan's counters, in cycles per
            field of view.
        partition_steps: Each readout's step along z, counted from the centre of k-space.
        valid_points: The points of each readout that `data` holds. The file marks the others as unusable.
        noise: Samples (coils, points) recorded without an RF pulse.
        space: The image's size.
        poses: (readouts, 4, 3): the directions of x, y and z and the image's centre in mm, in DICOM's axes.
        counters: The other counters that vary, by name, with a value for each readout.
        sample_indices: The sample of the sequence that each readout measures, from a Pulseq file.
        time_stamps: Each readout's time, in the file's own ticks.
        header_times_ms: The values of `TR` and of `echo_spacing` in the file's header.
        times: The timing within each readout, counted from its first valid point.
        b0_sign: The `KSpace.b0_sign` that `write_raw` stored.
    """

    file_name: str
    data: list[Array]
    slice_indices: Array
    trajectory: Array | None = None
    cartesian_trajectory: Array | None = None
    partition_steps: Array | None = None
    valid_points: slice = field(default_factory=lambda: slice(None))
    noise: Array | None = None
    space: ImageSpace | None = None
    poses: Array | None = None
    counters: dict[str, Array] = field(default_factory=dict)
    sample_indices: Array | None = None
    time_stamps: Array | None = None
    header_times_ms: dict[str, tuple[float, ...]] = field(default_factory=dict)
    times: ReadoutTimes | None = None
    b0_sign: int | None = None


def check_file_size(file_name: str, byte_count: int, readout_count: int) -> None:
    """Check that a file is small enough to load.

    Args:
        file_name: The quoted path, for messages.
        byte_count: The size of the file.
        readout_count: The number of readouts in it.

    Raises:
        ValueError: If the file exceeds `MAX_READOUTS`, `MAX_FILE_BYTES` or the free memory.
    """
    import psutil

    subject = f"{file_name} holds {readout_count:,} readouts"
    if readout_count > MAX_READOUTS:
        raise ValueError(f"{subject}. The limit is {MAX_READOUTS:,} readouts: split it by slice.")
    # `check_memory` counts swap space as free, but the readouts must fit in RAM.
    max_bytes = min(MAX_FILE_BYTES, psutil.virtual_memory().available)
    remedy = f"split it by slice, so that each file fits in {MAX_FILE_BYTES // GIB} GiB and in the free RAM"
    check_memory(byte_count, subject, remedy, max_bytes)
