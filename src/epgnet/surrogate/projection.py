"""Project a network's signals on a GPU, and check their accuracy without copying them to the host."""

from dataclasses import dataclass

import numpy as np

from epgnet._utils.types import Array, IndexArray
from epgnet.sequence import Sequence
from epgnet.surrogate.inference import predict_outputs, try_predict_on_gpu
from epgnet.surrogate.model import Model
from epgnet.surrogate.probes import Prediction
from epgnet.tissues import Tissues


@dataclass(frozen=True)
class _LazySignals:
    """Replaces the array of signals (1, tissues, samples): the CPU predicts the tissues that are indexed."""

    model: Model
    sequence: Sequence
    tissues: Tissues

    def __getitem__(self, key: tuple[slice, IndexArray]) -> Array:
        output_slice, tissue_indices = key
        dtype = np.float32 if self.sequence.is_real else np.complex64
        out = np.empty((1, 1, len(tissue_indices), self.sequence.n_samples), dtype)
        predict_outputs(
            out, self.model, {0: self.sequence}, self.tissues.take(tissue_indices), progress=False
        )
        return out[0, output_slice]


def project_signals_on_gpu(
    model: Model,
    sequence: Sequence,
    tissues: Tissues,
    projection: Array,
    *,
    device: str,
    is_checked: bool,
    progress: bool,
) -> Array | None:
    """Compute the products of a network's signals with a matrix, if `device` selects a GPU.

    The accuracy check needs every signal's norm, which the products give, and the samples of its few probes,
    which the CPU predicts again.

    Args:
        model: The network.
        sequence: A sequence in its domain.
        tissues: Flattened tissues in its domain.
        projection: (samples, width).
        device: `"cpu"`, `"cuda"` or `"auto"`.
        is_checked: Whether to compare the signals with EPG's.
        progress: Show a progress bar.

    Returns:
        (1, tissues, width); or None if the job is for the CPU, or a probe has failed.
    """
    dtype = np.float32 if sequence.is_real and np.isrealobj(projection) else np.complex64
    out = np.empty((1, 1, tissues.size, projection.shape[1]), dtype)
    if not try_predict_on_gpu(out, model, {0: sequence}, tissues, progress, device, projection.astype(dtype)):
        return None
    if is_checked and tissues.size:
        prediction = Prediction(model, sequence, tissues, (), out[0])
        prediction.outputs = _LazySignals(model, sequence, tissues)  # type: ignore[assignment]
        if prediction.find_failure(np.arange(tissues.size)):
            return None
    return out[0]
