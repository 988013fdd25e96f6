"""Bound a network's error for many tissues, by simulating a few of them with EPG.

Those few are the *probes*. Errors change smoothly between tissues, so a probe's error extrapolates to an
upper bound for its neighbours: the smaller the error, the more tissues it verifies. The tissues with the
highest bounds become the next probes, until all are verified or a probe exceeds a limit.

Thresholds are *error ratios*: errors divided by their `ERROR_LIMITS`.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.types import FloatArray, IndexArray
from epgnet.parameters import BASIC_PARAMETERS, PARAMETERS
from epgnet.sequence import Sequence
from epgnet.surrogate.error_metrics import (
    ERROR_LIMITS,
    MIN_ERROR_RATIO,
    TissueErrors,
    compute_error_sensitivity,
)
from epgnet.surrogate.measurement import MAX_REFERENCE_ERROR_RATIO, NetworkOutputs
from epgnet.surrogate.model import Model

#: A tissue is verified if its extrapolated ratio is at most this. It exceeds `MAX_REFERENCE_ERROR_RATIO`, so
#: that a probe at that ratio still verifies its nearest neighbours.
_MAX_EXTRAPOLATED_ERROR_RATIO = 0.95
#: Above this ratio a probe fails. The rest of the limit is a margin that covers the finest EPG's error.
_MAX_PROBE_ERROR_RATIO = 0.975

#: How fast the logarithm of an error may grow along each parameter's coordinate. Higher rates cost more
#: probes, and lower ones risk accepting a tissue whose error exceeds a limit.
_ERROR_GROWTH_RATES = {
    "t1_ms": 1.5,
    "t2_ms": 1,
    "b1": 2.5,
    "bound_fraction": 6,
    "exchange_per_s": 0.5,
    "bound_t1_ms": 0.5,
}
#: A signal with fewer samples than this has its rates multiplied by the factor. That costs more probes,
#: which are cheap for a short train.
_SHORT_SIGNAL_SAMPLE_COUNT = 150
_SHORT_SIGNAL_GROWTH_FACTOR = 2
#: The rates are multiplied by this if derivatives are requested, as bounds change faster than signals.
_DERIVATIVE_GROWTH_FACTOR = 1.5
#: B1's coordinate is its logarithm. This offset keeps that finite at zero.
_LOG_B1_OFFSET = 1e-3
#: Scales the first bounds beyond any extrapolated one, so that they only order the first probes.
_INITIAL_RATIO_SCALE = 1e30
#: A larger batch needs fewer calls of EPG, and wastes more work if one of its probes fails.
_MAX_PROBES_PER_BATCH = 16
#: The size of the cache of probes. Each entry saves a simulation, and costs a pass over the tissues.
_MAX_CACHED_PROBE_COUNT = 256
#: The number of combinations of network, sequence and derivatives that have such a cache.
_MAX_CACHED_REQUEST_COUNT = 16


class _Probe(NamedTuple):
    """A tissue's scaled coordinates, the error ratio near it, and its error sensitivity."""

    coordinates: FloatArray
    error_ratio: float
    sensitivity: float


class _UnverifiedTissues(NamedTuple):
    """The tissues that no probe verifies yet.

    Attributes:
        indices: Their indices.
        error_ratios: Upper bounds on their error ratios.
        expected_ratios: The ratio of the probe from which each bound is extrapolated.
    """

    indices: IndexArray
    error_ratios: FloatArray
    expected_ratios: FloatArray


class ProbeFailure(NamedTuple):
    """A tissue whose relative `error` in `quantity`, a key of `ERROR_LIMITS`, is too large."""

    tissue_index: int
    quantity: str
    error: float


@lru_cache(maxsize=_MAX_CACHED_REQUEST_COUNT)
def _get_cached_probes(model: Model, sequence: Sequence, derivative_names: tuple[str, ...]) -> list[_Probe]:
    """Return the mutable list of earlier probes. Interpolation and refinement repeat a sequence often."""
    return []


@dataclass(eq=False)
class Prediction(NetworkOutputs):
    """A network's outputs for one sequence, which probes verify."""

    def __post_init__(self) -> None:
        self._sensitivities = compute_error_sensitivity(self.outputs)
        self._coordinates = self._compute_coordinates()

    def find_failure(self, tissue_indices: IndexArray) -> ProbeFailure | None:
        """Probe tissues until one exceeds a limit, or all are verified.

        Args:
            tissue_indices: The tissues to verify.

        Returns:
            The first probe that fails, or None.
        """
        cached_probes = _get_cached_probes(self.model, self.sequence, self.derivative_names)
        unverified = self._filter_unverified(self._rank_tissues(tissue_indices), cached_probes[::-1])
        while probe_indices := self._select_probe_indices(unverified):
            probes = []
            for index, errors in self.measure_errors(np.array(probe_indices)):
                for quantity, error in errors.by_quantity.items():
                    if not error <= _MAX_PROBE_ERROR_RATIO * ERROR_LIMITS[quantity]:  # NaN fails too
                        return ProbeFailure(index, quantity, error)
                probe = self._create_probe(index, _choose_extrapolation_ratio(errors))
                probes.append(probe)
                cached_probes[:] = [*cached_probes[1 - _MAX_CACHED_PROBE_COUNT :], probe]
            unverified = self._filter_unverified(unverified, probes)
        return None

    def _compute_coordinates(self) -> FloatArray:
        """Return coordinates (tissues, parameters) in which a distance bounds the change of ln(error)."""
        columns = []
        for name in (*BASIC_PARAMETERS, *self.model.domain.pool_parameters):
            if name == "b1":
                coordinate = np.log(self.tissues.b1 + _LOG_B1_OFFSET)
            else:
                coordinate = PARAMETERS[name].to_coordinate(getattr(self.tissues, name))
            columns.append(_ERROR_GROWTH_RATES[name] * coordinate)
        growth_factor = 1.0
        if self.sequence.n_samples < _SHORT_SIGNAL_SAMPLE_COUNT:
            growth_factor *= _SHORT_SIGNAL_GROWTH_FACTOR
        if self.derivative_names:
            growth_factor *= _DERIVATIVE_GROWTH_FACTOR
        return np.stack(columns, axis=1) * growth_factor

    def _rank_tissues(self, tissue_indices: IndexArray) -> _UnverifiedTissues:
        """Return the bounds before any probe. They are highest for a long T2, where most failures are."""
        indices = tissue_indices[self.tissues.b1[tissue_indices] > 0]  # at B1 = 0, outputs are exactly zero
        ratios = _INITIAL_RATIO_SCALE * self.tissues.t2_ms[indices] ** 2 * self.tissues.t1_ms[indices]
        return _UnverifiedTissues(indices, ratios, np.full(indices.size, MIN_ERROR_RATIO))

    def _create_probe(self, index: int, error_ratio: float) -> _Probe:
        return _Probe(self._coordinates[index].copy(), error_ratio, self._sensitivities[index])

    def _filter_unverified(self, unverified: _UnverifiedTissues, probes: list[_Probe]) -> _UnverifiedTissues:
        """Lower the bounds by extrapolating from `probes`, and drop the tissues that they verify."""
        indices, ratios, expected_ratios = unverified
        for probe in probes:
            if not indices.size:
                break
            distances = linalg.compute_norms(self._coordinates[indices] - probe.coordinates)
            sensitivity_factors = np.sqrt(np.maximum(self._sensitivities[indices] / probe.sensitivity, 1))
            extrapolated_ratios = probe.error_ratio * np.exp(distances) * sensitivity_factors
            expected_ratios = np.where(extrapolated_ratios < ratios, probe.error_ratio, expected_ratios)
            ratios = np.minimum(ratios, extrapolated_ratios)
            is_unverified = ~(ratios <= _MAX_EXTRAPOLATED_ERROR_RATIO)  # NaN stays unverified
            indices = indices[is_unverified]
            ratios = ratios[is_unverified]
            expected_ratios = expected_ratios[is_unverified]
        return _UnverifiedTissues(indices, ratios, expected_ratios)

    def _select_probe_indices(self, unverified: _UnverifiedTissues) -> list[int]:
        """Return the next batch of probes: those that would verify all tissues with the expected errors."""
        probe_indices: list[int] = []
        while unverified.indices.size and len(probe_indices) < _MAX_PROBES_PER_BATCH:
            worst = unverified.error_ratios.argmax()
            index = unverified.indices[worst]
            probe_indices.append(index)
            expected_probe = self._create_probe(index, unverified.expected_ratios[worst])
            unverified = self._filter_unverified(unverified, [expected_probe])
        return probe_indices


def _choose_extrapolation_ratio(errors: TissueErrors) -> float:
    """Return the ratio to extrapolate from a probe that passed. One near a limit verifies only itself."""
    if errors.max_ratio > MAX_REFERENCE_ERROR_RATIO:
        return _MAX_EXTRAPOLATED_ERROR_RATIO
    return min(errors.nearby_ratio, MAX_REFERENCE_ERROR_RATIO)
