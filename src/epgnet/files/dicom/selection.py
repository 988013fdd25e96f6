"""Select the frames of one measurement from all that a DICOM export holds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet.files.dicom.frames import Frame
from epgnet.files.dicom.geometry import has_same_grid

#: The `series` argument: one series number, several, or None for all.
type SeriesNumbers = int | Iterable[int] | None

#: The combinations of parts that make an image, from the most informative to the least.
_USABLE_PARTS = (("real", "imaginary"), ("magnitude", "phase"), ("real",), ("magnitude",))
#: Bounds the length of a message about a directory that holds many series.
_MAX_LISTED_SERIES = 40


def group_frames[Key: Hashable](
    frames: Iterable[Frame], get_key: Callable[[Frame], Key]
) -> dict[Key, list[Frame]]:
    """Group frames by a key.

    Args:
        frames: The frames.
        get_key: Returns the key of a frame.

    Returns:
        The frames for each key, in their original order.
    """
    groups = defaultdict(list)
    for frame in frames:
        groups[get_key(frame)].append(frame)
    return groups


def select_frames(path: Path, frames: list[Frame], series: SeriesNumbers) -> list[Frame]:
    """Select the measured images of the requested series.

    Maps and derived images are dropped if there are measured ones, and a copied file counts once.

    Args:
        path: The directory or file, for messages.
        frames: All of its frames.
        series: The numbers of the series to keep, or None for all.

    Returns:
        The selected frames.

    Raises:
        ValueError: If `series` is invalid, or names a series that is not among `frames`.
    """
    if series is not None:
        frames = _filter_by_series_number(path, frames, series)
    frames = [frame for frame in frames if not frame.is_map] or frames
    original_parts = {frame.part for frame in frames if not frame.is_derived}
    frames = [frame for frame in frames if not (frame.is_derived and frame.part in original_parts)]
    # Copies of a file differ only in their path.
    unique_frames = {frame._replace(path=path): frame for frame in frames}
    return list(unique_frames.values())


def select_parts(path: Path, frames: list[Frame]) -> tuple[str, ...]:
    """Select the parts of the complex image to read.

    Args:
        path: The directory or file, for messages.
        frames: The selected frames.

    Returns:
        The first of `_USABLE_PARTS` that `frames` hold.

    Raises:
        ValueError: If they hold none of them.
    """
    available_parts = list(dict.fromkeys(frame.part for frame in frames))
    for parts in _USABLE_PARTS:
        if all(part in available_parts for part in parts):
            return parts
    raise ValueError(
        f"{str(path)!r} holds only {' and '.join(available_parts)} images. Add their magnitude images."
    )


def check_one_measurement(path: Path, frames: list[Frame]) -> None:
    """Check that the series of `frames` form one measurement.

    Scanners start a new series for the phase, and for each inversion or echo time that is scanned separately.

    Args:
        path: The directory or file, for messages.
        frames: The selected frames.

    Raises:
        ValueError: If the series differ in their sequence, geometry or intensity scale.
    """
    mismatch = _describe_series_mismatch(frames)
    if mismatch is not None:
        raise ValueError(
            Message(
                f"{str(path)!r} holds several series that {mismatch}: {_format_series_list(frames)}. "
                "Put one in a separate directory, or select it, as in ",
                format_keyword("series", frames[0].series_number),
                ".",
            )
        )


def _filter_by_series_number(path: Path, frames: list[Frame], series: int | Iterable[int]) -> list[Frame]:
    """Return the frames whose series number is in `series`."""
    values: list[object] = [series]
    if isinstance(series, Iterable) and not isinstance(series, str):
        values = list(series) or [()]  # an empty collection is reported as an invalid number
    numbers = {validation.check_integer("series", value, 0, 2**31) for value in values}
    missing_numbers = numbers - {frame.series_number for frame in frames}
    if missing_numbers:
        raise ValueError(
            f"{str(path)!r} holds no series {min(missing_numbers)}. "
            f"Choose from {_format_series_list(frames)}."
        )
    return [frame for frame in frames if frame.series_number in numbers]


def _format_series_list(frames: list[Frame]) -> str:
    """Format the number, description and image count of each series."""
    groups = group_frames(frames, lambda frame: (frame.series_number, frame.series_uid))
    entries = [
        f"{number} {group[0].description!r:.66} ({len(group)} images)"
        for (number, _), group in sorted(groups.items())
    ]
    text = ", ".join(entries[:_MAX_LISTED_SERIES])
    omitted_count = len(entries) - _MAX_LISTED_SERIES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _describe_series_mismatch(frames: list[Frame]) -> str | None:
    """Return why the series are not one measurement, to follow "series that", or None if they are."""
    if len({(frame.series_number, frame.series_uid) for frame in frames}) == 1:
        return None
    if not _is_one_protocol(frames):
        return "are not one scan with its inversion or echo time changed"
    reference_uid = frames[0].frame_of_reference_uid
    if not all(
        frame.frame_of_reference_uid == reference_uid and has_same_grid(frames[0], frame) for frame in frames
    ):
        return "differ in FrameOfReferenceUID, ImageOrientationPatient, PixelSpacing or size"
    for group in group_frames(frames, lambda frame: frame.part).values():
        gain_keys = {frame.gain_key for frame in group}
        if len(gain_keys) == 1:
            continue
        if any(isinstance(gain_key, str) for gain_key in gain_keys):
            return "lack Philips's private scale factors, without which their intensities cannot be compared"
        return "have different receiver gains, so that their intensities cannot be compared"
    return None


def _is_one_protocol(frames: list[Frame]) -> bool:
    """Return True if the series differ only in their part, or each holds another step of TI or of TE."""
    settings = {
        (frame.scanning_sequence, frame.flip_deg, frame.echo_train_length, frame.thickness_mm)
        for frame in frames
    }
    if len(settings) > 1:
        return False
    groups = list(group_frames(frames, lambda f: (f.part, f.series_number, f.series_uid)).values())
    if all(frame.ti_ms for frame in frames):  # TI is stepped, and TR may follow it
        fixed_times = {frozenset(frame.te_ms for frame in group) for group in groups}
        stepped_times = [frozenset(frame.ti_ms for frame in group) for group in groups]
        has_fixed_times = len(fixed_times) == 1
    else:  # TE is stepped
        stepped_times = [frozenset(frame.te_ms for frame in group) for group in groups]
        has_fixed_times = len({(frame.tr_ms, frame.ti_ms) for frame in frames}) == 1
    parts = [group[0].part for group in groups]
    has_one_series_per_part = len(set(parts)) == len(groups)
    has_distinct_steps = len(set(zip(parts, stepped_times, strict=True))) == len(groups)
    has_one_series_per_step = has_distinct_steps and all(len(times) == 1 for times in stepped_times)
    return has_fixed_times and (has_one_series_per_part or has_one_series_per_step)
