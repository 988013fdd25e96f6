"""Measurements of objects whose true values are known: two tubes, and the NIST phantom."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from epgnet._utils import validation
from epgnet._utils.types import Array, FloatArray
from epgnet.datasets.download import fetch
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence


class _TubeDescription(NamedTuple):
    """The published values of one tube.

    Attributes:
        name: Its content.
        spoiler_cycles_per_mm: The spoiler of its scans.
        parameters: Its known tissue parameters.
        two_pool_parameters: Those that magnetisation transfer adds or replaces, if it has a bound pool.
    """

    name: str
    spoiler_cycles_per_mm: float
    parameters: dict[str, float]
    two_pool_parameters: dict[str, float] | None


class _PlateDescription(NamedTuple):
    """The 14 spheres in one series of the NIST phantom.

    Attributes:
        parameter: The parameter that the series measures.
        row_indices: The row of each sphere's centre.
        column_indices: The column of each sphere's centre.
        reference_values_ms: Each sphere's value of `parameter`.
    """

    parameter: str
    row_indices: tuple[int, ...]
    column_indices: tuple[int, ...]
    reference_values_ms: tuple[float, ...]


_TUBES = (
    _TubeDescription("MnCl2", 2.376, {"t1_ms": 899, "t2_ms": 92, "diffusion_um2_ms": 2.35}, None),
    _TubeDescription(
        "albumin",
        1.91,
        {"t1_ms": 1290, "t2_ms": 92, "diffusion_um2_ms": 1.9},
        {
            "t1_ms": 1763,
            "bound_t1_ms": 363,
            "bound_fraction": 0.1,
            "exchange_per_s": 62,
            "bound_absorption_us": 29.4,
        },
    ),
)
#: The columns of the measured profiles that cross a tube.
_TUBE_COLUMNS = slice(97, 102)
#: The readouts of the calibration scan that measure M0 and B1, and their nominal flip angles.
_CALIBRATION_READOUTS = slice(0, 225, 16)
_CALIBRATION_FLIPS_DEG = np.arange(8, 121, 8)
#: The increment of the RF spoiling in each of a tube's two scans.
_PHASE_STEPS_DEG = (150, 117)

_PLATE_IMAGE_SHAPE = (192, 192)
_PLATES = {
    "multi_echo": _PlateDescription(
        "t2_ms",
        (56, 62, 81, 105, 125, 133, 127, 108, 84, 64, 80, 78, 109, 111),
        (94, 117, 132, 134, 120, 99, 75, 60, 59, 72, 81, 111, 113, 82),
        (939.4, 594.3, 416.5, 267.0, 184.9, 140.6, 91.76, 64.84, 45.28, 30.62, 19.76, 15.99, 10.47, 8.15),
    ),
    "inversion_recovery": _PlateDescription(
        "t1_ms",
        (56, 62, 81, 104, 124, 133, 127, 109, 84, 64, 80, 78, 109, 110),
        (95, 117, 133, 134, 121, 98, 75, 61, 60, 72, 81, 111, 113, 82),
        (2033, 1489, 1012, 730.8, 514.1, 367.9, 260.1, 184.6, 132.7, 92.7, 65.4, 46.32, 32.45, 22.859),
    ),
}


@dataclass(frozen=True, eq=False)
class Tube:
    """Two measured fingerprints of one liquid or gel.

    Attributes:
        name: `"MnCl2"` or `"albumin"`.
        sequences: The same train, RF-spoiled in steps of 150 and of 117 degrees.
        signals: Their magnitudes over M0, with shape (2, 256).
        m0: That M0, in the scanner's units.
        tissue: Arguments for `simulate`: T1, T2, B1 and the diffusion coefficient.
        two_pools: The same with magnetisation transfer, as the authors fitted it to these signals. None
            for MnCl2, which has no bound pool.
    """

    name: str
    sequences: tuple[Sequence, ...]
    signals: FloatArray
    m0: float
    tissue: dict[str, float]
    two_pools: dict[str, float] | None


@dataclass(frozen=True, eq=False)
class Spheres:
    """A scan of one plate of the NIST phantom.

    Attributes:
        folder: The directory of the DICOM files, for `read_images` and `read_sequence`.
        parameter: What the series measures, `"t1_ms"` or `"t2_ms"`.
        labels: The numbers 1 to 14 on 3 x 3 voxels within each sphere, and 0 elsewhere.
        reference: The value of `parameter` for each label, at 1.5 T.
    """

    folder: Path
    parameter: str
    labels: NDArray[np.uint8]
    reference: dict[int, float]


def tubes() -> tuple[Tube, ...]:
    """Load the tubes of MnCl2 and of albumin that Malik, Teixeira and Hajnal measured (MRM 2018).

    M0 and B1 come from a separate calibration scan with 15 flip angles.

    Returns:
        The MnCl2 tube, which shows diffusion, and the albumin tube, which also shows magnetisation transfer.

    Raises:
        Unavailable: If the file is not on this computer and cannot be downloaded.
    """
    from scipy.io import loadmat

    variables = loadmat(fetch("epgx/test2_expt_data.mat"))
    return tuple(
        _build_tube(description, variables["im1"][0, index], variables["im2"][index])
        for index, description in enumerate(_TUBES)
    )


def _build_tube(description: _TubeDescription, calibration_scan: Array, scans: Array) -> Tube:
    """Return a tube from its scans, each of which holds a profile (readouts, columns)."""
    m0, b1 = _fit_m0_and_b1(calibration_scan[_CALIBRATION_READOUTS, _TUBE_COLUMNS].mean(axis=1))
    signals = np.array([scan[:, _TUBE_COLUMNS].mean(axis=1) for scan in scans]) / m0
    sequences = tuple(
        _build_tube_sequence(step_deg, description.spoiler_cycles_per_mm) for step_deg in _PHASE_STEPS_DEG
    )
    tissue = description.parameters | {"b1": float(b1)}
    two_pools = None
    if description.two_pool_parameters is not None:
        two_pools = tissue | description.two_pool_parameters
    return Tube(description.name, sequences, signals, float(m0), tissue, two_pools)


def _fit_m0_and_b1(magnitudes: Array) -> FloatArray:
    """Return the M0 and B1 for which `M0 |sin(B1 flip)|` fits the calibration scan's `magnitudes`."""
    from scipy.optimize import curve_fit

    def predict_magnitudes(flips_rad: FloatArray, m0: float, b1: float) -> FloatArray:
        return m0 * np.abs(np.sin(b1 * flips_rad))

    initial_guess = [magnitudes.max(), 1]
    return curve_fit(predict_magnitudes, np.radians(_CALIBRATION_FLIPS_DEG), magnitudes, initial_guess)[0]


def _build_tube_sequence(phase_step_deg: float, spoiler_cycles_per_mm: float) -> Sequence:
    """Return the published train of 256 pulses, RF-spoiled in steps of `phase_step_deg`."""
    ramp_deg = 40 * np.sin(np.pi * np.arange(16).repeat(2) / 30)
    lobe_deg = np.concatenate([ramp_deg, ramp_deg[::-1]])
    pause_deg = np.zeros(32)
    flip_deg = np.concatenate([pause_deg, lobe_deg, lobe_deg, pause_deg, lobe_deg])
    block_pulse = Pulse([1.0], duration_ms=0.257, time_bandwidth=0)  # has the energy of the scanner's pulse
    return Sequence(
        flip_deg,
        tr_ms=12,
        te_ms=block_pulse.duration_ms / 2,  # M0 already includes the decay to the echo
        ti_ms=0.5,
        phase_deg=phase_step_deg * np.arange(flip_deg.size).cumsum() % 360,
        pulse=block_pulse,
        spoiler_cycles_per_mm=spoiler_cycles_per_mm,
    )


def nist_phantom(series: str) -> Spheres:
    """Locate a Siemens DICOM series of the NIST phantom at 1.5 T, from the tests of hazen.

    Args:
        series: `"multi_echo"` for 32 spin echoes of the T2 plate, or `"inversion_recovery"` for six signed
            images of the T1 plate.

    Returns:
        The series' directory, with labels (192, 192) and a reference value in ms for each sphere.

    Raises:
        ValueError: If `series` is neither of those.
        Unavailable: If the files are not on this computer and cannot be downloaded.
    """
    plate = _PLATES[validation.check_choice("series", series, tuple(_PLATES))]
    labels = np.zeros(_PLATE_IMAGE_SHAPE, np.uint8)
    for label, (row, column) in enumerate(zip(plate.row_indices, plate.column_indices, strict=True), start=1):
        labels[row - 1 : row + 2, column - 1 : column + 2] = label
    reference = {label: float(value_ms) for label, value_ms in enumerate(plate.reference_values_ms, start=1)}
    return Spheres(fetch(f"hazen/{series}"), plate.parameter, labels, reference)
