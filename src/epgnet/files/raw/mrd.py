"""Read the imaging readouts of an ISMRMRD file (Inati et al., 2017), and check their header fields."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, BoolArray, Complex64Array, Float32Array, IndexArray
from epgnet.files.arrays import wrap_read_errors
from epgnet.files.raw import acquisitions, xml_header
from epgnet.files.raw.acquisitions import NON_IMAGING_FLAGS, AcquisitionGroup, has_any_flag
from epgnet.files.raw.dependencies import ismrmrd
from epgnet.files.raw.point_times import B0_SIGN_PARAMETER, FIRST_POINT_PARAMETER, ReadoutTimes
from epgnet.files.raw.readouts import Readouts

if TYPE_CHECKING:
    from epgnet.files.pulseq import Trajectory

#: Fields that must be equal in all imaging readouts, and cannot be ignored.
_CONSTANT_FIELDS = (
    "active_channels",
    "number_of_samples",
    "discard_pre",
    "discard_post",
    "trajectory_dimensions",
    "encoding_space_ref",
)
#: The rows of `Readouts.poses`.
_POSE_FIELDS = ("read_dir", "phase_dir", "slice_dir", "position")
#: Fields that may vary, because they are read. `counters.py` checks the counters in `idx`.
_MODELLED_FIELDS = ("flags", "idx", "center_sample", "acquisition_time_stamp", *_POSE_FIELDS)
#: Fields that may vary, because they change neither the signal nor its position. Any other must be constant.
_IRRELEVANT_FIELDS = ("scan_counter", "physiology_time_stamp", "user_int", "user_float")
#: The counters that give a readout's position in k-space or its slice.
_POSITION_COUNTERS = ("kspace_encode_step_1", "kspace_encode_step_2", "slice")


def read_mrd(path: Path, pulseq_trajectory: "Trajectory | None", ignored_fields: list[str]) -> Readouts:
    """Read the imaging readouts of an ISMRMRD file.

    Args:
        path: The file.
        pulseq_trajectory: The trajectory of the scan's Pulseq file, or None. It identifies the imaging
            readouts and the noise scans in data that lack flags.
        ignored_fields: The counters and header fields to leave unread.

    Returns:
        The readouts, with the file's noise scans.

    Raises:
        ValueError: If the file cannot be read, does not hold exactly one scan, or has a field that varies and
            is neither modelled nor ignored.
    """
    file_name = repr(str(path))
    groups = acquisitions.read_groups(path)
    group = _select_imaging_group(file_name, groups)
    for field_name in ignored_fields:
        validation.check_choice("ignore_fields", field_name, _list_ignorable_fields(group.headers))
    is_imaging, is_noise = _classify_acquisitions(group.headers, pulseq_trajectory)
    if not is_imaging.any():
        raise ValueError(
            f"{file_name} holds only noise scans, navigators or other non-imaging acquisitions. "
            "Pass the file of the imaging scan."
        )
    imaging_indices = np.flatnonzero(is_imaging)
    headers = group.headers[is_imaging]
    _check_constant_fields(file_name, headers, ignored_fields)

    with wrap_read_errors(path, "ISMRMRD with a valid encoding"):
        encoding = group.xml_header.findall("{*}encoding")[headers["encoding_space_ref"][0]]
        space = xml_header.read_image_space(encoding)
        partition_steps = xml_header.compute_encoding_steps(encoding, headers, axis=2)
        cartesian_trajectory = None
        if space is not None and xml_header.is_cartesian(encoding):
            cartesian_trajectory = xml_header.compute_cartesian_trajectory(encoding, headers, space)
        header_times_ms = xml_header.read_times_ms(group.xml_header, ignored_fields)
        times = None if "sample_time_us" in ignored_fields else _read_readout_times(group, headers)
        b0_sign = xml_header.read_user_integer(group.xml_header, B0_SIGN_PARAMETER)

    coil_count = headers["active_channels"][0]
    noise = acquisitions.concatenate_noise(file_name, group, is_noise, coil_count)
    if noise is None:
        noise = acquisitions.find_flagged_noise(file_name, groups, coil_count)
    valid_points = acquisitions.get_valid_points(headers[0])
    return Readouts(
        file_name=file_name,
        data=[group.data[index][:, valid_points] for index in imaging_indices],
        slice_indices=headers["idx"]["slice"],
        trajectory=_stack_trajectories(group, imaging_indices),
        cartesian_trajectory=cartesian_trajectory,
        partition_steps=partition_steps if np.ptp(partition_steps) else None,
        valid_points=valid_points,
        noise=noise,
        space=space,
        poses=np.stack([headers[field_name] for field_name in _POSE_FIELDS], axis=1),
        counters=_read_counters(headers, ignored_fields),
        time_stamps=None if "acquisition_time_stamp" in ignored_fields else headers["acquisition_time_stamp"],
        header_times_ms=header_times_ms,
        times=times,
        b0_sign=b0_sign,
    )


def read_noise(path: Path, coil_count: int) -> Complex64Array:
    """Read only the noise scans of an ISMRMRD file.

    Args:
        path: The file.
        coil_count: The number of coils in the imaging data.

    Returns:
        The noise samples, (coils, points).

    Raises:
        ValueError: If the file cannot be read, or has no noise scan of `coil_count` coils.
    """
    file_name = repr(str(path))
    noise = acquisitions.find_flagged_noise(file_name, acquisitions.read_groups(path), coil_count)
    if noise is None:
        raise ValueError(f"{file_name} has no acquisition that is flagged as noise. Pass a file that has.")
    return noise


def _select_imaging_group(file_name: str, groups: list[AcquisitionGroup]) -> AcquisitionGroup:
    """Return the one group that holds imaging acquisitions, or the first group if none does."""
    candidates = [group for group in groups if not has_any_flag(group.headers, *NON_IMAGING_FLAGS).all()]
    candidates = candidates or groups[:1]
    if len(candidates) != 1:
        raise ValueError(
            f"{file_name} holds {len(candidates)} sets of ISMRMRD acquisitions. Pass the raw data of "
            "one scan; for images, use `epgnet match`."
        )
    return candidates[0]


def _classify_acquisitions(
    headers: Array, pulseq_trajectory: "Trajectory | None"
) -> tuple[BoolArray, BoolArray]:
    """Return which acquisitions are imaging readouts, and which are noise scans."""
    is_noise = has_any_flag(headers, ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    is_calibration_only = has_any_flag(headers, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
    is_calibration_only &= ~has_any_flag(headers, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    is_imaging = ~has_any_flag(headers, *NON_IMAGING_FLAGS) & ~is_calibration_only
    if pulseq_trajectory is None:
        return is_imaging, is_noise

    # The Pulseq file's ADC events correspond to the unflagged acquisitions, or else to all acquisitions.
    # If none is flagged, the data may also hold several runs of the Pulseq file.
    adc_count = pulseq_trajectory.imaging.size
    for indices in (np.flatnonzero(is_imaging), np.arange(len(headers))):
        if indices.size == adc_count or (is_imaging.all() and indices.size % adc_count == 0):
            is_pulseq_noise = np.resize(pulseq_trajectory.noise, indices.size)
            is_imaging[indices] &= np.resize(pulseq_trajectory.imaging, indices.size) & ~is_pulseq_noise
            is_noise[indices] |= is_pulseq_noise
            break
    return is_imaging, is_noise


def _read_readout_times(group: AcquisitionGroup, headers: Array) -> ReadoutTimes | None:
    """Return the timing of the valid points of the readouts with `headers`, or None without a dwell time.

    Points are stored in the order of acquisition, so their times rise in a reversed readout too.
    """
    dwell_ms = headers["sample_time_us"].astype(np.float64) / 1000
    if not (np.isfinite(dwell_ms) & (dwell_ms > 0)).all():
        return None
    discarded_ms = headers["discard_pre"] * dwell_ms
    if xml_header.read_user_integer(group.xml_header, FIRST_POINT_PARAMETER):
        return ReadoutTimes(dwell_ms, headers["user_float"][:, 0] + discarded_ms)
    if headers["center_sample"].any():
        return ReadoutTimes(dwell_ms, discarded_ms - headers["center_sample"] * dwell_ms)
    return ReadoutTimes(dwell_ms, None)  # zero is the start of a spiral, or unset: the trajectory decides


def _stack_trajectories(group: AcquisitionGroup, indices: IndexArray) -> Float32Array | None:
    """Return positions (readouts, points, dimensions), or None if they are all zero or have under 2 axes."""
    trajectories = [group.trajectories[index] for index in indices]
    if trajectories[0].shape[1] < 2 or not any(positions.any() for positions in trajectories):
        return None
    return np.stack(trajectories)


def _check_constant_fields(file_name: str, headers: Array, ignored_fields: list[str]) -> None:
    """Raise `ValueError` if a field varies that is not modelled, irrelevant or ignored."""
    variable_fields = (*_MODELLED_FIELDS, *_IRRELEVANT_FIELDS, *ignored_fields)
    for field_name in (*_CONSTANT_FIELDS, *(headers.dtype.names or ())):
        values = headers[field_name]
        if field_name in variable_fields or (values == values[0]).all():
            continue
        first_value, second_value = np.unique(values, axis=0)[:2].tolist()
        message = (
            f"{file_name} mixes readouts whose {field_name} is {first_value!s:.40} and {second_value!s:.40}. "
            "Flag or remove those that are no part of the image, such as noise scans and navigators."
        )
        if field_name not in _CONSTANT_FIELDS:
            keyword = format_keyword("ignore_fields", [field_name])
            message = Message(message, " If that field does not change the signal, pass ", keyword, ".")
        raise ValueError(message)


def _list_ignorable_fields(headers: Array) -> tuple[str, ...]:
    """Return the names that `ignore_fields` accepts."""
    field_names = (*(headers.dtype.names or ()), *(headers["idx"].dtype.names or ()))
    excluded_fields = (*_CONSTANT_FIELDS, *_MODELLED_FIELDS, *_IRRELEVANT_FIELDS, *_POSITION_COUNTERS)
    unmodelled_fields = [field_name for field_name in field_names if field_name not in excluded_fields]
    return (*unmodelled_fields, "acquisition_time_stamp", *xml_header.TIMING_FIELDS)


def _read_counters(headers: Array, ignored_fields: list[str]) -> dict[str, Array]:
    """Return the counters that vary and give no position. `user` has eight, named `user[0]` and so on."""
    counters = {}
    for field_name in headers["idx"].dtype.names or ():
        if field_name in (*_POSITION_COUNTERS, *ignored_fields):
            continue
        columns = headers["idx"][field_name].reshape(len(headers), -1).T.astype(np.int64)
        for index, values in enumerate(columns):
            counter_name = field_name if len(columns) == 1 else f"{field_name}[{index}]"
            if np.ptp(values):
                counters[counter_name] = values
    return counters
