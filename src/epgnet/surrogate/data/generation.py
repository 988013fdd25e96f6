"""Draw examples, label them with EPG, and cache them on disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler.jit import create_progress_bar, map_in_parallel
from epgnet._utils import storage, validation
from epgnet._utils.memory import MAX_RESULT_BYTES
from epgnet._utils.types import Array
from epgnet.epg import EPG
from epgnet.pulse import Pulse
from epgnet.sequence import MAX_PULSE_COUNT, Sequence
from epgnet.simulator import simulate_stacked
from epgnet.surrogate.coarse_epg import count_coarse_signals, simulate_coarse_signals
from epgnet.surrogate.data import distributions, examples
from epgnet.surrogate.data.dataset import Dataset
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.events import IDLE_EVENT, SequenceEvents
from epgnet.surrogate.model import count_components
from epgnet.tissues import Tissues

MAX_SEED = 2**32 - 1
#: Part of each cache directory's name. Increment it when the examples or their labels change.
_CACHE_REVISION = 2
#: The examples in one cached file. Fewer lose less work on an interrupt, and need more files.
_SHARD_SIZE = 500
#: The index of a name is part of each example's seed, so the order is fixed.
_SPLIT_NAMES = ("train", "test")
_DATASET_DOMAIN_NAMES = ("paper", "wide", "cardiac", "prepared", "transfer")
#: EPG's tolerance for the labels.
_LABEL_TOLERANCE = 1e-3
#: Two pools are slow to simulate. At this tolerance, the training labels' rms error is still 0.05%.
_TWO_POOL_TRAINING_TOLERANCE = 5e-3


def generate(
    pulse: Pulse,
    signals: int,
    split: str = "train",
    domain: str = "wide",
    pulses: int = 1120,
    seed: int = 0,
    progress: bool = True,
    spoiler_cycles_per_slice: float | None = None,
) -> Dataset:
    """Draw examples and label them with `EPG()`, or read them from the cache.

    Args:
        pulse: The RF pulse of every example.
        signals: The number of examples. A smaller set is the start of a larger one.
        split: `"train"` or `"test"`. Each example has its own train, drawn from its own random stream, so
            the splits have no train in common, whatever their seeds.
        domain: `"wide"`; `"paper"` for the five families and the ranges of Liu et al.; `"cardiac"`
            for the part of the wide domain that has low flips and a pause in each heartbeat;
            `"prepared"` for every kind of preparation; or `"transfer"` for those with a bound pool.
        pulses: The length of each train.
        seed: Selects the examples.
        progress: Show a progress bar.
        spoiler_cycles_per_slice: The spoiler of every example, as in `Sequence`.

    Returns:
        The examples with their labels.

    Raises:
        ValueError: If an argument is out of range, or `pulse` lasts over 15 ms.
    """
    validation.check_type("pulse", pulse, Pulse, "Pulse.sinc()")
    pulse_count = validation.check_integer("pulses", pulses, 1, MAX_PULSE_COUNT)
    seed = validation.check_integer("seed", seed, 0, MAX_SEED)
    validation.check_choice("split", split, _SPLIT_NAMES)
    validation.check_choice("domain", domain, _DATASET_DOMAIN_NAMES)
    ranges = Domain.from_name("wide" if domain == "cardiac" else domain, pulse, spoiler_cycles_per_slice)
    generator = _ExampleGenerator(pulse, pulse_count, split, domain, ranges, seed)
    max_signal_count = MAX_RESULT_BYTES // generator.bytes_per_example
    signal_count = validation.check_integer("signals", signals, 1, max_signal_count)
    directory = generator.get_cache_directory()
    directory.mkdir(parents=True, exist_ok=True)

    dataset = generator.allocate_dataset(signal_count)
    with create_progress_bar(f"Simulating the {split} set", signal_count, "signal", progress) as progress_bar:
        for start in range(0, signal_count, _SHARD_SIZE):
            stop = min(start + _SHARD_SIZE, signal_count)
            path = directory / f"{start}-{stop}.npz"
            shard = {name: array[start:stop] for name, array in vars(dataset).items()}
            if _try_read_shard(path, shard):
                progress_bar.update(stop - start)
                continue
            for offset, fields in enumerate(map_in_parallel(generator.create_example, range(start, stop))):
                for name, value in fields.items():
                    shard[name][offset] = value
                progress_bar.update()
            storage.save_archive(path, "training set", shard)
    return dataset


def _try_read_shard(path: Path, shard: dict[str, Array]) -> bool:
    """Fill the arrays of `shard` from a cached file. Return False if it is missing or corrupt."""
    try:
        with storage.open_archive(path, "training set") as stored:
            for name, array in shard.items():
                array[:] = stored[name]
    except (FileNotFoundError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class _ExampleGenerator:
    """The checked arguments of `generate`, which determine the example at every index."""

    pulse: Pulse
    pulse_count: int
    split: str
    domain_name: str
    domain: Domain
    seed: int

    @property
    def seed_prefix(self) -> list[int]:
        """The seed of each example's random stream, without the example's index."""
        split_index = _SPLIT_NAMES.index(self.split)
        return [self.seed, split_index, _DATASET_DOMAIN_NAMES.index(self.domain_name), self.pulse_count]

    @property
    def event_count(self) -> int:
        """The length of every stored example, which has space for an initial inversion."""
        return self.pulse_count + 1

    @property
    def bytes_per_example(self) -> int:
        """The size of an example's events, complex labels and coarse signals."""
        value_count = IDLE_EVENT.size + (2 + count_coarse_signals(self.domain)) * self.domain.output_count
        return np.dtype(np.float32).itemsize * value_count * self.event_count

    def get_cache_directory(self) -> Path:
        """Return the directory whose name is a hash of everything that determines the examples."""
        settings = (
            f"{_CACHE_REVISION} {self.seed_prefix} {self.pulse.duration_ms} {self.pulse.time_bandwidth} "
            f"{self.domain.spoiler_cycles_per_slice}"
        )
        digest = hashlib.sha256(settings.encode() + self.pulse.samples.tobytes()).hexdigest()
        return storage.get_cache_directory() / "training" / digest[:20]

    def allocate_dataset(self, signal_count: int) -> Dataset:
        """Return an uninitialised dataset of `signal_count` examples."""
        shape = (signal_count, self.event_count)
        output_count = self.domain.output_count
        return Dataset(
            events=np.empty((*shape, IDLE_EVENT.size), np.float32),
            tissues=np.empty((signal_count, 2 + len(self.domain.pool_parameters)), np.float32),
            labels=np.empty((*shape, output_count * count_components(self.pulse)), np.float32),
            family=np.empty(signal_count, np.array(examples.FAMILIES).dtype),
            drafts=np.empty((*shape, count_coarse_signals(self.domain), output_count), np.float32),
        )

    def create_example(self, index: int) -> dict[str, ArrayLike]:
        """Draw and label the example at `index`, and return its value for each field of `Dataset`."""
        rng = np.random.default_rng([*self.seed_prefix, index])
        family = examples.select_family(rng, self.domain_name, index)
        sequence, t1_ms, t2_ms = examples.draw_example(rng, family, self.pulse_count, self.pulse)
        pool_values = {}
        if self.domain.preparations:
            sequence = examples.replace_inversions(rng, sequence, family, self.domain)
            pool_values = distributions.draw_bound_pool(rng, self.domain)
        if self.domain.spoiler_cycles_per_slice is not None:
            sequence = sequence.replace(spoiler_cycles_per_slice=self.domain.spoiler_cycles_per_slice)
        tissue = Tissues.from_arguments(t1_ms, t2_ms, **pool_values)

        # A train without preparations is one event short, so an idle event is appended before truncation.
        table, sampled_indices = SequenceEvents.from_sequence(sequence)
        padded_table = np.vstack([table, IDLE_EVENT])
        channels = self._simulate_channels(sequence, tissue)
        labels = np.zeros((len(padded_table), channels.shape[1]), np.float32)
        labels[sampled_indices] = channels
        coarse_shape = (len(padded_table), count_coarse_signals(self.domain), self.domain.output_count)
        coarse_signals = np.zeros(coarse_shape, np.float32)
        if coarse_signals.size:
            coarse_signals[:-1] = simulate_coarse_signals(sequence, tissue.flatten(), self.domain)[0]
        return {
            "events": padded_table[: self.event_count],
            "tissues": (t1_ms, t2_ms, *pool_values.values()),
            "labels": labels[: self.event_count],
            "family": family,
            "drafts": coarse_signals[: self.event_count],
        }

    def _simulate_channels(self, sequence: Sequence, tissue: Tissues) -> Array:
        """Return EPG's signal and derivatives, then any imaginary parts, as (samples, channels)."""
        is_two_pool_training = bool(self.domain.pool_parameters) and self.split == "train"
        tolerance = _TWO_POOL_TRAINING_TOLERANCE if is_two_pool_training else _LABEL_TOLERANCE
        simulator = EPG(tolerance, "cpu", progress=False)
        outputs = simulate_stacked(simulator, sequence, tissue, self.domain.derivative_names).T
        return outputs if self.pulse.is_real else np.hstack([outputs.real, outputs.imag])
