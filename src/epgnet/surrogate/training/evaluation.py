"""Measure a simulator's errors against EPG."""

from typing import NamedTuple

import numpy as np

from epgnet._utils.types import Array, BoolArray, Float32Array, FloatArray, IndexArray
from epgnet.simulator import Signals, stack_outputs
from epgnet.surrogate.data import Dataset
from epgnet.surrogate.inference import run_network_in_blocks
from epgnet.surrogate.model import Model

#: Errors in percent, by the name of a group of outputs and then by the statistic. Network files store it.
type ErrorSummary = dict[str, dict[str, float]]

#: The indices of the outputs in each group of an `ErrorSummary`.
_OUTPUT_GROUPS = {
    "signal": [0],
    "d_log_t1": [1],
    "d_log_t2": [2],
    "derivatives": [1, 2],
    "d_bound_fraction": [3],
}
#: Keeps the relative error of a signal of zeros finite.
_MIN_SQUARED_NORM = 1e-30


def _compute_squared_norms(values: Array) -> FloatArray:
    return np.sum(np.abs(values) ** 2, axis=-1, dtype=np.float64)


def _stack_flat_outputs(signals: Signals) -> Array:
    """Return `signals` as (outputs, signals, samples)."""
    outputs = stack_outputs(signals)
    return outputs.reshape(len(outputs), -1, outputs.shape[-1])


class SquaredErrors(NamedTuple):
    """Squared norms over time, for a signal and its derivatives.

    Attributes:
        error: Those of the difference from the reference, (outputs, signals).
        reference: Those of the reference, (outputs, signals).
    """

    error: FloatArray
    reference: FloatArray

    @classmethod
    def from_signals(cls, predicted: Signals, reference: Signals) -> "SquaredErrors":
        """Compare `predicted` with `reference`, which has the same shape and the same derivatives."""
        reference_outputs = _stack_flat_outputs(reference)
        differences = _stack_flat_outputs(predicted) - reference_outputs
        return cls(_compute_squared_norms(differences), _compute_squared_norms(reference_outputs))

    @classmethod
    def from_dataset(cls, model: Model, dataset: Dataset) -> "SquaredErrors":
        """Compare the predictions of `model` with the labels of `dataset`."""
        output_count = model.domain.output_count
        errors = cls(*np.empty((2, output_count, len(dataset))))

        def sum_components(channels: Float32Array) -> FloatArray:
            """Map (channels, signals, events) to squared norms (outputs, signals)."""
            return _compute_squared_norms(channels).reshape(-1, output_count, channels.shape[1]).sum(axis=0)

        def write_errors(signals: slice, channels: Float32Array) -> None:
            labels = dataset.labels[signals].transpose(2, 0, 1)
            errors.error[:, signals] = sum_components(channels.swapaxes(1, 2) - labels)
            errors.reference[:, signals] = sum_components(labels)

        run_network_in_blocks(model, len(dataset), dataset.block, write_errors, progress=False)
        return errors

    def compute_summary(self, signal_indices: slice | IndexArray | BoolArray = slice(None)) -> ErrorSummary:
        """Compute statistics of the errors.

        Args:
            signal_indices: The signals to include. The default is all.

        Returns:
            For each group of outputs, in percent: the `"nrmse"` of all signals together, and the
            `"median"` and the 99th percentile `"p99"` of each signal's relative error.
        """
        summary = {}
        for name, output_indices in _OUTPUT_GROUPS.items():
            if max(output_indices) >= len(self.error):
                continue
            error = self.error[output_indices][:, signal_indices].sum(axis=0)
            reference = self.reference[output_indices][:, signal_indices].sum(axis=0)
            reference = np.maximum(reference, _MIN_SQUARED_NORM)
            median, p99 = np.percentile(np.sqrt(error / reference), [50, 99])
            statistics = {"nrmse": np.sqrt(error.sum() / reference.sum()), "median": median, "p99": p99}
            summary[name] = {key: round(100 * float(value), 3) for key, value in statistics.items()}
        return summary
