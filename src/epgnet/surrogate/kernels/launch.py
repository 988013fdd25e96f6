"""Run a network on a GPU, in launches that fit its memory."""

import math
from collections.abc import Iterator

import numpy as np

from epgnet._compiler.cuda import runtime
from epgnet._compiler.types import DeviceArray
from epgnet._utils.types import Array
from epgnet.surrogate.batch import SignalBatch
from epgnet.surrogate.kernels import cuda
from epgnet.surrogate.kernels.formulas import NetworkConfig
from epgnet.surrogate.kernels.runner import pad_weights
from epgnet.surrogate.model import Model

#: In a launch's size, this many weights count as one byte per event. That bounds its duration.
_PARAMETERS_PER_BYTE = 2000
_FLOAT_BYTES = 4


class GpuNetwork:
    """A network in the GPU's memory.

    Args:
        model: The network to upload.
        projection: If given, a batch's `out` gets each signal's product with this matrix, (samples, width).

    Attributes:
        signals_per_block: The number of signals that one block of threads computes.
    """

    def __init__(self, model: Model, projection: Array | None = None) -> None:
        self._config = NetworkConfig.from_model(model)
        self._parameter_count = model.parameter_count
        self._weights = _upload_weights(model, self._config)
        self._projection = None
        if projection is not None:
            self._projection = runtime.upload_projection(projection, model.pulse.is_real)
        self.signals_per_block = cuda.SIGNALS_PER_TILE * cuda.count_tiles(self._config.width)

    def predict_batch(self, batch: SignalBatch) -> Iterator[int]:
        """Fill `batch.out`, and yield the number of signals of each launch once it has ended."""
        out = batch.out.view(np.float32)
        output_count = out.shape[1]
        for sequences, tissues in self._split_into_launches(batch):
            rows = self._launch_kernel(batch, sequences, tissues)
            if self._projection is not None:
                rows = runtime.project_rows(rows, self._projection)
            sequence_indices = batch.sequence_indices[sequences]
            sequence_count = sequence_indices.size
            tissue_count = len(rows) // (sequence_count * output_count)
            if sequence_count == 1:  # directly into `out`, without a second copy
                for output in range(output_count):
                    output_rows = rows[output * tissue_count : (output + 1) * tissue_count]
                    output_rows.copy_to_host(out[sequence_indices[0], output, tissues])
            else:
                out[sequence_indices] = rows.copy_to_host().reshape(sequence_count, *out.shape[1:])
            yield sequence_count * tissue_count

    def _launch_kernel(self, batch: SignalBatch, sequences: slice, tissues: slice) -> DeviceArray:
        """Return the outputs of a part of `batch`, (sequences x outputs x tissues, samples x components)."""
        event_tables = batch.event_columns.T[sequences]
        tissue_values = batch.tissue_values.T[tissues]
        sequence_count, event_count, _ = event_tables.shape
        tissue_count = len(tissue_values)
        sample_count = batch.sampled_indices.size
        sample_indices = np.full(event_count, -1)
        sample_indices[batch.sampled_indices] = np.arange(sample_count)
        coarse_signals = np.zeros((1, 1, 1), np.float32)
        if batch.coarse_signals is not None:
            coarse_signals = batch.coarse_signals[tissues].reshape(tissue_count, event_count, -1)
        signals = runtime.allocate_array(
            sequence_count * batch.out.shape[1] * tissue_count, sample_count * self._config.component_count
        )
        runtime.launch_kernel(
            cuda.get_kernel(self._config),
            math.ceil(sequence_count * tissue_count / self.signals_per_block),
            self._config.width * cuda.count_tiles(self._config.width),
            signals,
            runtime.upload_array(event_tables),
            runtime.upload_array(sample_indices, np.int64),
            runtime.upload_array(tissue_values),
            runtime.upload_array(coarse_signals),
            *self._weights,
        )
        return signals

    def _split_into_launches(self, batch: SignalBatch) -> Iterator[tuple[slice, slice]]:
        """Yield slices of sequences and tissues: some tissues of one sequence, or all tissues of several."""
        _, event_count, sequence_count = batch.event_columns.shape
        _, output_count, tissue_count, _ = batch.out.shape
        coarse_size = self._config.coarse_count * self._config.output_count
        bytes_per_event = _FLOAT_BYTES * (output_count * self._config.component_count + coarse_size)
        signal_bytes = event_count * max(bytes_per_event, self._parameter_count // _PARAMETERS_PER_BYTE)
        if self._projection is not None:
            signal_bytes += _FLOAT_BYTES * output_count * self._projection.shape[1]
        sequence_bytes = signal_bytes * tissue_count + batch.event_columns[..., 0].nbytes
        max_bytes = runtime.get_batch_bytes()
        tissues_per_launch = max(min(max_bytes // signal_bytes, tissue_count), 1)
        sequences_per_launch = max(max_bytes // sequence_bytes, 1)
        for first_sequence in range(0, sequence_count, sequences_per_launch):
            sequences = slice(first_sequence, first_sequence + sequences_per_launch)
            for first_tissue in range(0, tissue_count, tissues_per_launch):
                yield sequences, slice(first_tissue, first_tissue + tissues_per_launch)


def _upload_weights(model: Model, config: NetworkConfig) -> tuple[DeviceArray, DeviceArray]:
    """Return the kernel's `gru_weights` and `linear_weights`. Inputs and coefficients are not padded."""
    input_kernel, *other_weights, linear_kernel, linear_bias = pad_weights(model.weights)
    gru_weights = np.concatenate([input_kernel[: config.input_count], *other_weights])
    linear_weights = np.vstack([linear_kernel, linear_bias])[:, : config.coefficient_count]
    return runtime.upload_array(gru_weights.ravel()), runtime.upload_array(linear_weights.ravel())
