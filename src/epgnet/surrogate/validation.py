"""Check a network's result against EPG, for the requested tissues and outputs.

No range on a sequence's fields separates the trains on which a network is accurate from the others. So the
error is measured: `error_metrics` defines it, `measurement` measures it for a few tissues, and `probes`
bounds it for all. This module turns a failure into an exception that names a valid range of T2.
"""

import math
from collections.abc import Mapping

import numpy as np

from epgnet._compiler.jit import map_in_parallel
from epgnet._utils.messages import Message
from epgnet._utils.types import Array
from epgnet.sequence import Sequence
from epgnet.simulator import OutsideDomain
from epgnet.surrogate.domain import DomainRange, format_epg_remedy
from epgnet.surrogate.error_metrics import ERROR_LIMITS
from epgnet.surrogate.inference import predict_outputs
from epgnet.surrogate.model import Model
from epgnet.surrogate.probes import Prediction, ProbeFailure
from epgnet.tissues import Tissues

#: The number of T2 values at which a failed tissue is predicted again. More would resolve the valid range
#: more finely, and delay the exception.
_T2_SWEEP_POINT_COUNT = 40
#: The valid range ends this factor short of a T2 that fails. A smaller one gives a wider range, after more
#: rounds of probes.
_T2_MARGIN_FACTOR = 1.3


def check_accuracy(
    model: Model,
    sequences: Mapping[int, Sequence],
    tissues: Tissues,
    derivative_names: tuple[str, ...],
    out: Array,
) -> None:
    """Check that a network's outputs are within `ERROR_LIMITS` of EPG's.

    Args:
        model: The network.
        sequences: The sequences to check, by their index in `out`.
        tissues: Flattened tissues.
        derivative_names: The parameters whose derivatives follow the signal in `out`.
        out: The network's result, (sequences, outputs, tissues, samples).

    Raises:
        OutsideDomain: For the first sequence with a tissue whose error is too large.
    """
    if not tissues.size:
        return

    def probe_sequence(index: int) -> tuple[Prediction, ProbeFailure | None]:
        prediction = Prediction(model, sequences[index], tissues, derivative_names, out[index])
        return prediction, prediction.find_failure(np.arange(tissues.size))

    results = map_in_parallel(probe_sequence, sequences)
    for index, (prediction, failure) in zip(sequences, results, strict=True):
        if failure:
            sequence_name = f"sequence[{index}]" if len(out) > 1 else "this sequence"
            raise _create_accuracy_error(prediction, failure, sequence_name)


def _create_accuracy_error(
    prediction: Prediction, failure: ProbeFailure, sequence_name: str
) -> OutsideDomain:
    tissue_index, quantity, error = failure
    tissue = ", ".join(f"{name} = {values[tissue_index]:.4g}" for name, values in prediction.tissues.items())
    problem = (
        f"For {sequence_name}, the network's {quantity} is {error:.1%} off EPG at {tissue}, "
        f"and it must be safely within {ERROR_LIMITS[quantity]:.0%}. "
    )
    valid_range = _find_valid_t2_range(prediction, tissue_index)
    if valid_range is None:
        advice = "No range of t2_ms keeps the error within the limit for all tissues. "
    else:
        low_ms, high_ms = valid_range
        advice = (
            f"For these tissues the error is within the limit with t2_ms from {low_ms:g} to {high_ms:g}. "
        )
    return OutsideDomain(Message(problem, advice, format_epg_remedy()))


def _find_valid_t2_range(prediction: Prediction, failed_index: int) -> DomainRange | None:
    """Return a range of T2 in ms in which all tissues pass, and the failed one would pass with any T2."""
    low_ms, high_ms = prediction.model.domain.t2_ms
    for candidate in (_predict_t2_sweep(prediction, failed_index), prediction):
        t2_ms = candidate.tissues.t2_ms
        while low_ms < high_ms:
            failure = candidate.find_failure(np.flatnonzero((low_ms <= t2_ms) & (t2_ms <= high_ms)))
            if failure is None:
                break
            # Most failures are at long T2, but a weak signal or a bound can fail at the short end.
            failed_t2_ms = t2_ms[failure.tissue_index]
            if failed_t2_ms**2 < low_ms * high_ms:
                low_ms = _round_to_two_digits(_T2_MARGIN_FACTOR * failed_t2_ms)
            else:
                high_ms = _round_to_two_digits(failed_t2_ms / _T2_MARGIN_FACTOR)
    return (low_ms, high_ms) if low_ms < high_ms else None


def _predict_t2_sweep(prediction: Prediction, tissue_index: int) -> Prediction:
    """Predict one tissue again, with its T2 replaced by values that span the domain."""
    model = prediction.model
    t2_ms = np.geomspace(*model.domain.t2_ms, _T2_SWEEP_POINT_COUNT)
    tissues = prediction.tissues.take([tissue_index] * t2_ms.size).replace(t2_ms=t2_ms)
    output_indices = model.get_output_indices(prediction.derivative_names)
    shape = (1, output_indices[-1] + 1, t2_ms.size, prediction.outputs.shape[2])
    out = np.empty(shape, prediction.outputs.dtype)
    predict_outputs(out, model, {0: prediction.sequence}, tissues, progress=False)
    return Prediction(
        model, prediction.sequence, tissues, prediction.derivative_names, out[0, output_indices]
    )


def _round_to_two_digits(value: float) -> float:
    """Round a positive `value` to two significant digits."""
    return round(value, 1 - math.floor(math.log10(value)))
