"""The conventions in which scanners and programs store a signal."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import Array, FloatArray

#: Two signals are the same if their correlation is within this of 1, which covers float32 rounding.
_CORRELATION_TOLERANCE = 1e-5
#: Two demodulations are the same if no factor differs by more than this.
_DEMODULATION_TOLERANCE = 1e-4
#: A basis is real if its imaginary part stays below this fraction of its largest value.
_MAX_IMAGINARY_FRACTION = 1e-4

#: The name of the convention in which the receiver did not follow the phase of the pulses.
RF_PHASE_NAME = "with the RF phase left in"


class SignalConvention(NamedTuple):
    """What was done to the simulated signal before it was stored.

    Attributes:
        name: A description, as in `Maps.matched_as`.
        is_magnitude: The images are compared with the magnitudes of the atoms.
        is_conjugated: The stored values, whether samples or coefficients, were conjugated.
        has_conjugated_basis: The basis of the stored coefficients was conjugated.
        demodulation: A factor of magnitude 1 for each sample, which removes the RF phase once any
            conjugation is undone. None if the receiver followed that phase.
        discards_phase: The images still have a phase, which is to be discarded.
    """

    name: str
    is_magnitude: bool = False
    is_conjugated: bool = False
    has_conjugated_basis: bool = False
    demodulation: Array | None = None
    discards_phase: bool = False

    @property
    def needs_conversion(self) -> bool:
        """Whether `convert_to_simulated` changes a time series."""
        return self.is_conjugated or self.discards_phase or self.demodulation is not None

    def convert_to_stored(self, signals: Array) -> Array:
        """Apply the convention.

        Args:
            signals: Simulated time series (..., samples).

        Returns:
            The time series as they would be stored, or their magnitudes if `is_magnitude`.
        """
        if self.is_magnitude:
            return np.abs(signals)
        if self.demodulation is not None:
            signals = signals * self.demodulation.conj()
        return signals.conj() if self.is_conjugated else signals

    def convert_to_simulated(self, series: Array) -> Array:
        """Undo the convention.

        Args:
            series: Stored time series (..., samples).

        Returns:
            The time series as they would be simulated, or their magnitudes if `is_magnitude`.
        """
        if self.discards_phase:
            return np.abs(series)
        if self.is_conjugated:
            series = series.conj()
        return series if self.demodulation is None else series * self.demodulation


AS_SIMULATED = SignalConvention("as simulated")
MAGNITUDES = SignalConvention("as magnitudes", is_magnitude=True)
PHASE_DISCARDED = SignalConvention("by their magnitudes", is_magnitude=True, discards_phase=True)


def list_phase_conventions(
    has_complex_signals: bool, demodulations: Mapping[str, Array]
) -> list[SignalConvention]:
    """List the conventions that keep a signal's phase: each demodulation, with and without conjugation.

    Args:
        has_complex_signals: Whether conjugation changes the simulated signals.
        demodulations: The values of `SignalConvention.demodulation` to include, by the convention's name.

    Returns:
        `AS_SIMULATED`, then the others. A conjugate is left out if the stored signals are real.
    """
    conventions = [AS_SIMULATED]
    if has_complex_signals:
        conventions.append(SignalConvention("conjugated", is_conjugated=True, has_conjugated_basis=True))
    for name, demodulation in demodulations.items():
        convention = SignalConvention(name, demodulation=demodulation)
        conventions.append(convention)
        if has_complex_signals or np.iscomplexobj(demodulation):
            conventions.append(
                convention._replace(name=f"conjugated, {name}", is_conjugated=True, has_conjugated_basis=True)
            )
    return conventions


def list_image_conventions(
    signals: Array, phase_deg: FloatArray, basis: Array | None
) -> list[SignalConvention]:
    """List the conventions of images that a dictionary can distinguish.

    Args:
        signals: The time series of some of its atoms (atoms, samples).
        phase_deg: The RF phase of each sample.
        basis: The basis of the images (rank, samples), or None if they are time series.

    Returns:
        `AS_SIMULATED` first, and `MAGNITUDES` last if it differs from that.
    """
    has_complex_signals = _has_varying_phase(signals)
    conventions = list_phase_conventions(has_complex_signals, _build_demodulations(phase_deg))
    if basis is not None and np.abs(basis.imag).max() > _MAX_IMAGINARY_FRACTION * np.abs(basis).max():
        conventions.append(SignalConvention("in the conjugate of their basis", has_conjugated_basis=True))
        if has_complex_signals:
            conventions.append(SignalConvention("as conjugated coefficients", is_conjugated=True))
    if _is_any_below_energy(np.vecdot(np.abs(signals), signals), signals):
        conventions.append(MAGNITUDES)
    return conventions


def _build_demodulations(phase_deg: FloatArray) -> dict[str, Array]:
    """Return an alternating sign by name, and the conjugate RF phase unless it is that or constant."""
    signs = np.resize(np.array([1, -1], np.float32), phase_deg.size)
    demodulations: dict[str, Array] = {"alternating in sign": signs}
    factors = np.exp(-1j * np.deg2rad(phase_deg - phase_deg[0])).astype(np.complex64)
    is_constant = np.allclose(factors, 1, atol=_DEMODULATION_TOLERANCE)
    is_alternating = np.allclose(factors, signs, atol=_DEMODULATION_TOLERANCE)
    if not is_constant and not is_alternating:
        demodulations[RF_PHASE_NAME] = factors if _has_varying_phase(factors) else factors.real
    return demodulations


def _has_varying_phase(signals: Array) -> bool:
    """Return whether any signal differs from a real one times a constant phase."""
    return _is_any_below_energy(np.sum(signals * signals, axis=-1), signals)


def _is_any_below_energy(products: Array, signals: Array) -> bool:
    """Return whether any signal's product with a vector of equal norm shows that the two are not parallel."""
    return bool(np.any(np.abs(products) < (1 - _CORRELATION_TOLERANCE) * linalg.compute_norms(signals) ** 2))
