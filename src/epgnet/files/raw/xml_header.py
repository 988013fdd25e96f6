"""Read the encoding, the timing and our own parameters from an ISMRMRD XML header, and nothing else."""

from xml.etree.ElementTree import Element

import numpy as np

from epgnet._utils.types import Array, Float32Array
from epgnet.files.raw.acquisitions import has_any_flag
from epgnet.files.raw.dependencies import ismrmrd
from epgnet.files.raw.readouts import ImageSpace

#: The elements of `sequenceParameters` that are read.
TIMING_FIELDS = ("TR", "echo_spacing")


def read_image_space(encoding: Element) -> ImageSpace | None:
    """Read the matrix and the field of view.

    Args:
        encoding: The header's `encoding` element.

    Returns:
        The sizes, or None if one along x or y is missing or not positive. Such a size along z becomes 1.
    """
    sizes = np.array(
        [
            [_read_number(encoding, f"{space}/{quantity}/{axis}") for axis in "xyz"]
            for space in ("reconSpace", "encodedSpace")
            for quantity in ("matrixSize", "fieldOfView_mm")
        ]
    )
    if np.isnan(sizes[:2]).all():  # without a reconSpace, the image is the whole encodedSpace
        sizes[:2] = sizes[2:]
    is_valid = np.isfinite(sizes) & (sizes > 0)
    if not is_valid[:, :2].all():
        return None
    sizes[~is_valid] = 1
    fields_of_view = sizes[1::2]
    if fields_of_view[0, 0] < 1:  # some programs write metres, but leave the thickness at 1
        fields_of_view[fields_of_view < 1] *= 1000
    return ImageSpace(*sizes)


def is_cartesian(encoding: Element) -> bool:
    """Test the type of the trajectory.

    Args:
        encoding: The header's `encoding` element.

    Returns:
        True if it declares a Cartesian trajectory.
    """
    return encoding.findtext("{*}trajectory", "").strip().lower() == "cartesian"


def compute_encoding_steps(encoding: Element, headers: Array, axis: int) -> Float32Array:
    """Compute the phase-encoding step of each acquisition.

    Args:
        encoding: The header's `encoding` element.
        headers: The acquisitions' headers.
        axis: 1 for y, or 2 for z.

    Returns:
        The steps, counted from the centre of k-space.
    """
    counters = headers["idx"][f"kspace_encode_step_{axis}"].astype(np.float32)
    matrix_center = _read_number(encoding, f"encodedSpace/matrixSize/{'xyz'[axis]}", default=1) // 2
    center = _read_number(encoding, f"encodingLimits/kspace_encoding_step_{axis}/center", matrix_center)
    return counters - center


def compute_cartesian_trajectory(encoding: Element, headers: Array, space: ImageSpace) -> Float32Array:
    """Compute the trajectory of a Cartesian scan from its counters.

    Args:
        encoding: The header's `encoding` element.
        headers: The acquisitions' headers.
        space: The image's size.

    Returns:
        Positions (readouts, points, 2), in cycles per field of view.
    """
    points = np.arange(headers["number_of_samples"][0], dtype=np.float32)
    is_reversed = has_any_flag(headers, ismrmrd.ACQ_IS_REVERSE)[:, None]
    # center_sample counts the points as stored, in a reversed readout too.
    centers = headers["center_sample"][:, None].astype(np.float32)
    if not centers.any():
        centers = np.where(is_reversed, points.size - 1 - points.size // 2, points.size // 2)
    kx = np.where(is_reversed, centers - points, points - centers)
    ky = compute_encoding_steps(encoding, headers, axis=1)[:, None]
    positions = np.stack(np.broadcast_arrays(kx, ky), axis=-1)
    return (positions * (space.fov_mm / space.encoded_fov_mm)[:2]).astype(np.float32)


def read_times_ms(xml_header: Element, ignored_fields: list[str]) -> dict[str, tuple[float, ...]]:
    """Read the `TIMING_FIELDS`.

    Args:
        xml_header: The root element of the header.
        ignored_fields: The fields to return as empty.

    Returns:
        The positive values of each field, in ms.
    """
    times_ms = {}
    for field_name in TIMING_FIELDS:
        elements = xml_header.findall(f"{{*}}sequenceParameters/{{*}}{field_name}")
        values = [float(element.text or 0) for element in elements]
        is_ignored = field_name in ignored_fields
        times_ms[field_name] = () if is_ignored else tuple(value for value in values if value > 0)
    return times_ms


def read_user_integer(xml_header: Element, name: str) -> int | None:
    """Return the `userParameterLong` called `name` from the header's root element, or None if it has none."""
    for parameter in xml_header.findall("{*}userParameters/{*}userParameterLong"):
        if parameter.findtext("{*}name") == name:
            return int(_read_number(parameter, "value"))
    return None


def _read_number(parent: Element, element_path: str, default: float = np.nan) -> float:
    """Return the number at `element_path` in any XML namespace, or `default` if it is missing or empty."""
    pattern = "/".join(f"{{*}}{tag}" for tag in element_path.split("/"))
    return float(parent.findtext(pattern) or default)
