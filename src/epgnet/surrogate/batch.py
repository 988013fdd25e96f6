"""The signals that a network computes in one pass, on either device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from epgnet._utils.types import Array, Float32Array, IndexArray
from epgnet.parameters import BASIC_PARAMETERS
from epgnet.sequence import Sequence
from epgnet.surrogate.coarse_epg import ResidualInputBlock, simulate_coarse_signals
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.encoding import InputBlock, convert_channels_to_outputs
from epgnet.surrogate.events import SequenceEvents
from epgnet.tissues import Tissues


@dataclass(frozen=True)
class SignalBatch:
    """Every tissue for the first sequence, then for the next, and so on.

    Attributes:
        out: The array to fill, (all sequences, outputs, tissues, samples).
        sequence_indices: The index in `out` of each sequence of the batch.
        event_columns: The event tables up to the last sample, (4, events, sequences).
        sampled_indices: The events that are read out.
        tissue_values: T1 and T2 in ms, B1, and then any pool's parameters, (parameters, tissues).
        coarse_signals: (tissues, events, flip fractions, outputs), or None for a general network.
    """

    out: Array
    sequence_indices: IndexArray
    event_columns: Float32Array
    sampled_indices: IndexArray
    tissue_values: Float32Array
    coarse_signals: Float32Array | None

    @classmethod
    def from_sequences(
        cls, out: Array, domain: Domain, sequences: Mapping[int, Sequence], tissues: Tissues, device: str
    ) -> Self:
        """List the inputs of a network, and simulate the coarse signals of a residual one.

        Args:
            out: The array to fill.
            domain: The network's domain.
            sequences: The sequences by their index in `out`. A residual network takes exactly one.
            tissues: Flattened tissues.
            device: The device for the coarse signals.
        """
        events = [SequenceEvents.from_sequence(sequence) for sequence in sequences.values()]
        sampled_indices = events[0].sampled_indices
        event_count = sampled_indices[-1] + 1
        coarse_signals = None
        if domain.preparations:
            (sequence,) = sequences.values()
            coarse_signals = simulate_coarse_signals(sequence, tissues, domain, device)[:, :event_count]
        parameter_names = (*BASIC_PARAMETERS, *domain.pool_parameters)
        return cls(
            out,
            np.array(list(sequences)),
            np.stack([table[:event_count].T for table, _ in events], axis=-1),
            sampled_indices,
            np.array([getattr(tissues, name) for name in parameter_names], np.float32),
            coarse_signals,
        )

    @property
    def signal_count(self) -> int:
        """The number of sequences times the number of tissues."""
        return self.sequence_indices.size * self.tissue_values.shape[1]

    def _split_signal_indices(self, signals: slice) -> tuple[IndexArray, IndexArray]:
        """Return the index of each signal's sequence in the batch, and that of its tissue."""
        return np.divmod(np.arange(signals.start, signals.stop), self.tissue_values.shape[1])

    def read_block(self, signals: slice) -> InputBlock:
        """Return the events and tissues of `signals`."""
        batch_indices, tissue_indices = self._split_signal_indices(signals)
        if batch_indices[0] == batch_indices[-1]:  # one sequence broadcasts over the block
            batch_indices = batch_indices[:1]
        flip_rad, gap_ms, efficiency, te_ms = self.event_columns.take(batch_indices, axis=-1)
        values = self.tissue_values.take(tissue_indices, axis=-1)
        t1_ms, t2_ms, b1 = values[: len(BASIC_PARAMETERS)]
        fields = (flip_rad * b1, gap_ms, efficiency, te_ms, t1_ms, t2_ms)
        if self.coarse_signals is None:
            return InputBlock(*fields)
        coarse_signals = np.ascontiguousarray(self.coarse_signals[signals].swapaxes(0, 1))
        return ResidualInputBlock(*fields, coarse_signals, values[len(BASIC_PARAMETERS) :])

    def write_channels(self, signals: slice, channels: Float32Array) -> None:
        """Store the sampled events of `channels` (channels, events, signals) in `out`."""
        batch_indices, tissue_indices = self._split_signal_indices(signals)
        samples = convert_channels_to_outputs(channels, self.out)[:, self.sampled_indices]
        self.out[self.sequence_indices[batch_indices], :, tissue_indices] = samples.transpose(2, 0, 1)
