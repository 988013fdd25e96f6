"""The sequences and tissues that the jobs simulate.

This module uses only epgnet's public names, so that the baseline commit can import it too.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from timing import Settings

import epgnet
from epgnet import Preparation, Pulse, Sequence

type Array = NDArray[Any]
#: The tissue arguments of `simulate`, as 1-D arrays of one length.
type TissueArrays = dict[str, Array]

T1_RANGE_MS = (100, 5000)
T2_RANGE_MS = (10, 2000)
PAPER_PEAKS_DEG = [35, 43, 60, 45, 27]
RELAXATION_NAMES = ("t1_ms", "t2_ms")
#: Each call of a task lowers the flip angles by this fraction more than the call before.
FLIP_STEP = 0.002
#: Tells apart the sequences of two tasks for a cache, and is far too small to change a signal.
UNIQUE_FLIP_STEP = 1e-12
REHEARSAL_PULSE_COUNT = 150

_sequence_counter = itertools.count(1)


class Problem(NamedTuple):
    """A request to a simulator.

    Attributes:
        sequence: The sequence, which each call varies.
        tissues: The tissues.
        derivative_names: The parameters to differentiate for.
        calibration_tissues: Those on which blochsim's setting is chosen, if they differ from `tissues`.
    """

    sequence: Sequence
    tissues: TissueArrays
    derivative_names: tuple[str, ...] = ()
    calibration_tissues: TissueArrays | None = None


def vary_sequence(sequence: Sequence, call_index: int) -> Sequence:
    """Return a sequence that no simulator has seen. Those of one `call_index` give the same signals."""
    scale = 1 - FLIP_STEP * call_index - UNIQUE_FLIP_STEP * next(_sequence_counter)
    return sequence.replace(flip_deg=sequence.flip_deg * scale)


def count_tissues(tissues: TissueArrays) -> int:
    """Return the number of tissues."""
    return tissues["t1_ms"].size


def sample_indices(count: int, sample_size: int) -> Array:
    """Return up to `sample_size` indices below `count`, ascending. A larger sample contains a smaller."""
    return np.sort(np.random.default_rng(0).permutation(count)[:sample_size])


def sample_tissues(tissues: TissueArrays, sample_size: int) -> TissueArrays:
    """Return the tissues at `sample_indices`."""
    indices = sample_indices(count_tissues(tissues), sample_size)
    return {name: values[indices] for name, values in tissues.items()}


def combine_axes(t1_count: int, t2_count: int, **other_axes: ArrayLike) -> TissueArrays:
    """Return every combination of T1 and T2 over the paper's ranges, and of `other_axes`."""
    axes = {"t1_ms": np.geomspace(*T1_RANGE_MS, t1_count), "t2_ms": np.geomspace(*T2_RANGE_MS, t2_count)}
    axes |= other_axes
    grids = np.meshgrid(*axes.values(), indexing="ij")
    return {name: grid.ravel().astype(float) for name, grid in zip(axes, grids, strict=True)}


def build_grid(t1_count: int = 100, t2_count: int = 100, **other_axes: ArrayLike) -> TissueArrays:
    """Return the combinations with T2 <= T1. The default is the paper's 7,812 atoms."""
    tissues = combine_axes(t1_count, t2_count, **other_axes)
    is_physical = tissues["t2_ms"] <= tissues["t1_ms"]
    return {name: values[is_physical] for name, values in tissues.items()}


def draw_tissues(count: int, **other_ranges: tuple[float, float]) -> TissueArrays:
    """Draw T1 and T2 <= T1 log-uniformly over the paper's ranges, and the other parameters uniformly."""
    rng = np.random.default_rng(2027)
    low, high = np.log([T1_RANGE_MS, T2_RANGE_MS]).T
    pairs = np.exp(rng.uniform(low, high, (max(2 * count, 32), 2)))
    t1_ms, t2_ms = pairs[pairs[:, 1] <= pairs[:, 0]][:count].T
    fractions = rng.random((count, len(other_ranges))).T
    others = {
        name: np.interp(values, (0, 1), limits)
        for (name, limits), values in zip(other_ranges.items(), fractions, strict=True)
    }
    return {"t1_ms": t1_ms, "t2_ms": t2_ms} | others


def build_lobes(peaks_deg: list[float], pulse_count: int, settings: Settings) -> Array:
    """Return a smooth train of flip angles, or in a rehearsal its start."""
    flips = epgnet.trains.lobes(peaks_deg, pulse_count)
    return flips[: settings.select_size(pulse_count, REHEARSAL_PULSE_COUNT)]


def build_paper_sequence(settings: Settings, pulse: str = "gaussian") -> Sequence:
    """Return a FISP sequence like the paper's, of 1,120 pulses."""
    return Sequence(build_lobes(PAPER_PEAKS_DEG, 1120, settings), 8.7, 4.9, 20, pulse=pulse)


def build_readme_sequence(settings: Settings, pulse_count: int = 1000) -> Sequence:
    """Return the FISP sequence of the README's example, with sinc pulses."""
    return Sequence(build_lobes([35, 45, 70, 45, 25], pulse_count, settings), 12, 3, 20, pulse="sinc")


def build_design_sequence(settings: Settings) -> Sequence:
    """Return the starting train of the paper's design problem."""
    pulse_indices = np.arange(settings.select_size(336, REHEARSAL_PULSE_COUNT))
    return Sequence(5 + 55 * np.sin(np.pi * pulse_indices / 112) ** 2, 8.7, 4.9, 20, pulse="gaussian")


#: The two tissues of the paper's design problem.
DESIGN_TISSUES = {"t1_ms": np.array([900.0, 500.0]), "t2_ms": np.array([85.0, 65.0])}


def build_dictionary(
    settings: Settings, pulse: str = "gaussian", derivative_names: tuple[str, ...] = ()
) -> Problem:
    """Return the paper's dictionary."""
    return Problem(build_paper_sequence(settings, pulse), build_grid(), derivative_names)


def build_batch(settings: Settings, count: int) -> Problem:
    """Return a point of the paper's first experiment: `count` atoms of its dictionary."""
    return Problem(build_paper_sequence(settings), sample_tissues(build_grid(), count), (), build_grid())


def build_cube(settings: Settings, side: int) -> Problem:
    """Return a point of the paper's second experiment: `side` values each of T1, T2 and B1."""
    tissues = combine_axes(side, side, b1=np.linspace(0.8, 1.2, side))
    return Problem(build_paper_sequence(settings), tissues, (), build_grid())


def build_pulseq_dictionary(_: Settings) -> Problem:
    """Return the dictionary of OpenMRF's `test_mrf.seq`, whose spoiler lies along the slice."""
    return Problem(epgnet.read_sequence(epgnet.datasets.pulseq_file("mrf")), build_grid())


def build_scattered(settings: Settings, count: int = 4096) -> Problem:
    """Return tissues on no grid, with derivatives for T1, T2 and B1."""
    tissues = draw_tissues(count, b1=(0.8, 1.2))
    return Problem(build_readme_sequence(settings), tissues, (*RELAXATION_NAMES, "b1"))


def build_one_pool(settings: Settings) -> Problem:
    """Return 500 tissues from all over the paper's ranges, with derivatives for T1 and T2."""
    rng = np.random.default_rng(0)
    t2_ms = np.exp(rng.uniform(*np.log(T2_RANGE_MS), 500))
    t1_ms = np.exp(rng.uniform(np.log(np.maximum(t2_ms, T1_RANGE_MS[0])), np.log(T1_RANGE_MS[1])))
    sequence = Sequence(build_lobes(PAPER_PEAKS_DEG, 1000, settings), 8.7, 4.9, 20, pulse="sinc")
    return Problem(sequence, {"t1_ms": t1_ms, "t2_ms": t2_ms}, RELAXATION_NAMES)


def build_two_pool_brain(settings: Settings) -> Problem:
    """Return 500 tissues in the range of the brain's, with derivatives for T1, T2 and the bound fraction."""
    rng = np.random.default_rng(0)
    tissues = {
        "t1_ms": np.exp(rng.uniform(np.log(300), np.log(3000), 500)),
        "t2_ms": np.exp(rng.uniform(np.log(30), np.log(300), 500)),
        "bound_fraction": rng.uniform(0.02, 0.2, 500),
    }
    sequence = Sequence(build_lobes(PAPER_PEAKS_DEG, 1000, settings), 10, 4, 20, pulse="sinc")
    return Problem(sequence, tissues, (*RELAXATION_NAMES, "bound_fraction"))


def build_two_pools(settings: Settings) -> Problem:
    """Return 512 tissues from all over the two-pool network's domain, with three derivatives."""
    tissues = draw_tissues(512, bound_fraction=(0, 0.25), exchange_per_s=(10, 60), bound_t1_ms=(300, 1500))
    return Problem(build_readme_sequence(settings, 600), tissues, (*RELAXATION_NAMES, "bound_fraction"))


def build_rough(settings: Settings) -> Problem:
    """Return the paper's dictionary, with each flip angle changed at random by up to 30%."""
    sequence = build_paper_sequence(settings)
    factors = np.random.default_rng(0).uniform(0.7, 1.3, len(sequence))
    return Problem(sequence.replace(flip_deg=sequence.flip_deg * factors), build_grid())


def build_spin_echo(_: Settings, pulse: str, t1_count: int) -> Problem:
    """Return 32 spin echoes, for 100 values of T2 and 13 of B1."""
    sequence = Sequence.spin_echo(np.linspace(160, 120, 32), 10, pulse=pulse)
    return Problem(sequence, build_grid(t1_count, 100, b1=np.linspace(0.6, 1.2, 13)))


def build_balanced(settings: Settings) -> Problem:
    """Return a balanced train, for a grid with 41 values of B0."""
    flips = build_lobes([30, 55, 40], 600, settings)
    sequence = Sequence(flips, 5, 2.5, 20, 180 * np.arange(flips.size), pulse="ideal", spoiling="none")
    return Problem(sequence, build_grid(30, 30, b0_hz=np.linspace(-100, 100, 41)))


def build_cardiac(settings: Settings) -> Problem:
    """Return 15 irregular heartbeats of 48 pulses: an inversion, nothing and 3 T2 preparations in turn."""
    beat_count = settings.select_size(15, 3)
    pulse_count = 48
    cycle = [Preparation.inversion(21), [], *(Preparation.t2(echo_ms, 6) for echo_ms in (30, 50, 80))]
    preparations = {pulse_count * beat: cycle[beat % len(cycle)] for beat in range(beat_count)}
    tr_ms = np.full((beat_count, pulse_count), 5.4)
    tr_ms[:, -1] += np.random.default_rng(0).uniform(450, 850, beat_count)
    flips = np.outer(np.resize([1, 0.75, 0.9], beat_count), np.linspace(4, 20, pulse_count))
    sequence = Sequence(flips.ravel(), tr_ms.ravel(), 1.4, pulse="ideal", preparations=preparations)
    return Problem(sequence, build_grid())


def build_diffusion(settings: Settings) -> Problem:
    """Return FISP with a strong spoiler, for a grid with six diffusion coefficients."""
    flips = build_lobes([30, 55, 40], 600, settings)
    sequence = Sequence(flips, 10, 3, pulse="ideal", spoiler_cycles_per_mm=2)
    return Problem(sequence, build_grid(40, 40, diffusion_um2_ms=np.linspace(0.5, 3, 6)))


def build_transfer(settings: Settings) -> Problem:
    """Return FISP with hard pulses, for a grid with seven bound fractions."""
    sequence = Sequence(build_lobes([30, 55, 40], 600, settings), 10, 3, pulse=Pulse([1] * 10, 0.5, 0))
    tissues = build_grid(
        40,
        40,
        bound_fraction=np.linspace(0.02, 0.2, 7),
        exchange_per_s=[37],
        bound_t1_ms=[1000],
        bound_absorption_us=[17],  # blochsim's value, which is fixed
    )
    return Problem(sequence, tissues)
