"""Validate a B0 map, and combine it with the times and the sign convention of a scan."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword, select_python_or_cli_text
from epgnet._utils.types import FloatArray
from epgnet.fitting.dictionary import Dictionary
from epgnet.parameters import PARAMETERS
from epgnet.reconstruction.kspace import KSpace
from epgnet.reconstruction.time_segments import OffResonance

#: No imaging readout is shorter than this, so the times of a shorter one are in seconds.
_MIN_READOUT_MS = 0.1


@runtime_checkable
class MapWithGeometry(Protocol):
    """A map from `read_images`."""

    def resample_to(self, like: Any) -> FloatArray:
        """Return the values on the voxels of the result of `read_raw`."""


@dataclass(frozen=True, eq=False)
class FieldMap:
    """The validated argument `b0_hz`.

    Attributes:
        b0_hz: The map (rows, columns) or (rows, columns, slices). It is NaN where the field is unknown.
        echo_offsets_ms: For each sample, a time before TE whose phase the basis lacks. None if there is none.
    """

    b0_hz: FloatArray
    echo_offsets_ms: FloatArray | None

    @classmethod
    def from_arguments(cls, b0_hz: ArrayLike, shape: tuple[int, ...], basis: Dictionary | ArrayLike) -> Self:
        """Validate `b0_hz` for images of `shape` in `basis`, or raise `ValueError`."""
        values = check_field_map(b0_hz, shape)
        return cls(values, _compute_echo_offsets(basis, values) if isinstance(basis, Dictionary) else None)

    def select_slice(self, index: int) -> Self:
        """Return one slice of a volume's map."""
        return replace(self, b0_hz=self.b0_hz[:, :, index])

    def build_off_resonance(self, kspace: KSpace, is_conjugated: bool) -> OffResonance:
        """Combine one slice's map with its times.

        Args:
            kspace: The slice's data.
            is_conjugated: Whether their signals were detected to be conjugated.

        Returns:
            The model. A voxel that is NaN has the frequency of the nearest one that is not.

        Raises:
            ValueError: If `kspace` has no times, or the sign of the phase in its data is unknown.
        """
        time_ms = check_readout_times(kspace.time_ms)
        if self.echo_offsets_ms is not None:
            time_ms = time_ms + self.echo_offsets_ms[:, None]
        return OffResonance(_choose_b0_sign(kspace, is_conjugated) * fill_unknown_voxels(self.b0_hz), time_ms)


def check_field_map(b0_hz: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """Check the argument `b0_hz`.

    Args:
        b0_hz: One frequency, or a map. NaN or a masked value marks a voxel whose frequency is unknown.
        shape: The shape of the image or volume. A last axis of length 1 is optional on either.

    Returns:
        The map in `shape`, in Hz.

    Raises:
        ValueError: If it has another shape, a value is out of range, or every value is NaN.
    """
    values = validation.check_numeric("b0_hz", b0_hz).astype(np.float64)
    values[np.ma.getmaskarray(np.asanyarray(b0_hz))] = np.nan
    if values.ndim and shape not in (values.shape, (*values.shape, 1)) and values.shape != (*shape, 1):
        raise ValueError(
            f"b0_hz has shape {values.shape}. Pass one value, or a map of the images' shape, {shape}. "
            "For a map on another grid, use read_images(path).resample_to(raw)."
        )
    if np.isnan(values).all():
        raise ValueError("b0_hz is NaN everywhere. Pass a map that covers the object, in Hz.")
    PARAMETERS["b0_hz"].validate_values(np.where(np.isnan(values), 0, values))
    return values.reshape(shape) if values.ndim else np.full(shape, values)


def check_readout_times(time_ms: FloatArray | None) -> FloatArray:
    """Return a `KSpace`'s `time_ms` with two axes, or raise `ValueError` if it is None or in seconds."""
    if time_ms is None:
        raise ValueError(
            select_python_or_cli_text(
                "b0_hz needs the time of each point, but time_ms is None. Pass time_ms, in ms after TE, to "
                "KSpace or acquire; or read a raw file that records sample_time_us and center_sample.",
                "--b0-map needs the time of each point, which the raw data do not record. Pass the scan's "
                "Pulseq file as the schedule, or raw data with sample_time_us and center_sample.",
            )
        )
    duration_ms = np.ptp(time_ms)
    if 0 < duration_ms < _MIN_READOUT_MS:
        raise ValueError(f"time_ms spans only {duration_ms:.3g} ms. {validation.SECONDS_REMEDY}")
    return np.atleast_2d(time_ms)


def fill_unknown_voxels(b0_hz: FloatArray) -> FloatArray:
    """Return `b0_hz` with each NaN replaced by the nearest known value, which adds no time segments."""
    is_unknown = np.isnan(b0_hz)
    if is_unknown.all():
        return np.zeros_like(b0_hz)
    indices = ndimage.distance_transform_edt(is_unknown, return_distances=False, return_indices=True)
    return b0_hz[*indices]


def _compute_echo_offsets(dictionary: Dictionary, b0_hz: FloatArray) -> FloatArray | None:
    """Find the part of the phase before TE that neither the atoms nor a voxel's PD can hold.

    Atoms with a B0 axis hold all of that phase. Without the axis, the phase of PD holds it if TE is constant.

    Args:
        dictionary: The dictionary of the scan.
        b0_hz: The result of `check_field_map`.

    Returns:
        Each sample's TE less the shortest, if the readout's model must supply that phase. Otherwise None.

    Raises:
        ValueError: If the signals depend on B0 in a way that only a B0 axis can represent.
    """
    sequence = dictionary.sequence
    axis_hz = np.unique(dictionary.tissues.b0_hz)
    is_spin_echo = sequence.excitation is not None
    if axis_hz.size > 1 or is_spin_echo or (b0_hz[~np.isnan(b0_hz)] == axis_hz[0]).all():
        return None
    echo_times_ms = sequence.te_ms[sequence.sampled]
    has_varying_te = np.ptp(echo_times_ms) > 0
    if sequence.spoiling == "none" or (has_varying_te and axis_hz[0]):
        raise ValueError(
            Message(
                f"b0_hz spans {validation.format_range(b0_hz[~np.isnan(b0_hz)])} Hz, but the dictionary has "
                f"only {axis_hz[0]:g} Hz, and this sequence's signals depend on B0. Simulate an axis that "
                "covers the map, with ",
                select_python_or_cli_text("Dictionary.simulate(b0_hz=...)", "--b0-range"),
                ".",
            )
        )
    return echo_times_ms - echo_times_ms.min() if has_varying_te else None


def _choose_b0_sign(kspace: KSpace, is_conjugated: bool) -> int:
    """Return the sign of the off-resonance phase in the data: the stated one, or that of their convention.

    Args:
        kspace: The data.
        is_conjugated: Whether their signals were detected to be conjugated. Real signals never are.

    Raises:
        ValueError: If `kspace.fourier_sign` suggests a conjugation that the signals do not confirm. A blurred
            image fits a spiral's data as well as a sharp one, so the misfit cannot decide.
    """
    if kspace.b0_sign is not None:
        return kspace.b0_sign
    if kspace.fourier_sign == 1 and not is_conjugated:
        raise ValueError(
            Message(
                "kspace has a Fourier sign of 1, which leaves the sign of b0_hz in its data open. Add ",
                format_keyword("b0_sign", -1),
                " beside it if the data are conjugated, or ",
                format_keyword("b0_sign", 1),
                " if only the gradients are reversed. The wrong one doubles the blur.",
            )
        )
    return -1 if is_conjugated else 1
