"""Tasks that turn a simulated scan of the brain phantom into maps."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from problems import Array, build_paper_sequence, build_readme_sequence, sample_indices, vary_sequence
from simulation_tasks import BLOCHSIM, SIMULATOR_FACTORIES
from timing import Row, Settings, Task, round_significant, time_call

import epgnet
from epgnet import Dictionary, Sequence

MATCH = "Dictionary.match"
KNOWN_COMPONENTS = "fit_fractions(components=...)"
UNKNOWN_COMPONENTS = "fit_fractions()"
UNCORRECTED = "reconstruct()"
CORRECTED = "reconstruct(b0_hz=...)"

REHEARSAL_SIDE = 24
#: The number of voxels in the brain whose match is compared with a float64 search.
CHECKED_VOXEL_COUNT = 1000
#: blochsim's matcher gets the first of these (rank, groups) that differs in no more of those voxels.
MAX_MISMATCH_PERCENT = 1
BLOCHSIM_MATCHER_SETTINGS = ((8, 32), (12, 32), (8, None), (12, None))
MAX_BLOCHSIM_VOXEL_COUNT = 8192
#: The standard deviations of the noise, in units of M0.
MATCHING_NOISE = 0.02
MIXTURE_NOISE = 0.005
KSPACE_NOISE = 0.002
#: The spiral's duration, and the peak of the field map under it.
READOUT_MS = 8
PEAK_B0_HZ = 120


def simulate_dictionary(sequence: Sequence) -> Dictionary:
    """Return a new default dictionary, which has stored nothing for matching."""
    return Dictionary.simulate(vary_sequence(sequence, 0), epgnet.Interpolated(epgnet.EPG()))


def _load_phantom(side: int, settings: Settings) -> Any:
    """Return the brain phantom, `side` voxels wide except in a rehearsal."""
    return epgnet.datasets.brain_phantom(settings.select_size(side, REHEARSAL_SIDE))


def compare_maps(maps: epgnet.Maps, phantom: Any) -> Row:
    """Return the mean relative error of T1 and T2, over the phantom's white and grey matter."""
    mask = phantom.white_matter | phantom.grey_matter
    ratios = [maps.t1_ms[mask] / phantom.t1_ms[mask], maps.t2_ms[mask] / phantom.t2_ms[mask]]
    error = np.mean(np.nan_to_num(np.abs(np.subtract(ratios, 1)), nan=1))  # a missing value is 100% off
    return {"error_percent": round_significant(100 * error), "error_kind": "mean error of T1 and T2"}


class MatchingProblem:
    """A noisy complex image of the phantom, with the best atoms of some voxels by a float64 search.

    Args:
        settings: Whether to use a rehearsal's sizes.
    """

    def __init__(self, settings: Settings) -> None:
        phantom = _load_phantom(256, settings)
        self.sequence = build_paper_sequence(settings)
        self.dictionary = simulate_dictionary(self.sequence)
        images = phantom.images(self.sequence, epgnet.Interpolated(epgnet.EPG()), noise=MATCHING_NOISE)
        self.series = images.reshape(phantom.mask.size, -1)
        self.parameters = np.stack([self.dictionary.t1_ms, self.dictionary.t2_ms], axis=1)
        brain_indices = np.flatnonzero(phantom.mask)
        self.checked_indices = brain_indices[sample_indices(brain_indices.size, CHECKED_VOXEL_COUNT)]

        atoms = self.dictionary.atoms.astype(float)
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
        checked_series = self.series[self.checked_indices]
        scores = np.hypot(checked_series.real @ atoms.T, checked_series.imag @ atoms.T)
        self._expected = self.parameters[scores.argmax(axis=1)]

    def compare_matches(self, parameters: Array) -> Row:
        """Return the percentage of the checked voxels whose `parameters` (voxels, 2) are not the best."""
        is_best = np.isclose(parameters, self._expected, rtol=1e-5).all(axis=1)
        return {
            "error_percent": round_significant(100 * np.mean(~is_best)),
            "error_kind": "voxels that miss the best atom",
        }


_get_matching_problem = lru_cache(maxsize=1)(MatchingProblem)


def _create_blochsim_matching_task(problem: MatchingProblem, device: str) -> Task:
    """Return the task of blochsim's matcher. Like ours, it indexes the dictionary in each call."""
    import torch  # optional, and slow to import
    from blochsim.estimators import DictionaryMatcher
    from peer import convert_to_tensor

    def match(series: Array, rank: int, group_count: int | None) -> Array:
        matcher = DictionaryMatcher(groups=group_count)
        matcher.fit(
            signals=convert_to_tensor(problem.dictionary.atoms, device),
            parameters=convert_to_tensor(problem.parameters, device),
            rank=rank,
        )
        return matcher.map(torch.from_numpy(series).to(device)).cpu().numpy()

    checked_series = problem.series[problem.checked_indices]
    for rank, group_count in BLOCHSIM_MATCHER_SETTINGS:
        errors = problem.compare_matches(match(checked_series, rank, group_count))
        if errors["error_percent"] <= MAX_MISMATCH_PERCENT:
            break
    voxel_count = len(problem.series)
    series = problem.series[
        sample_indices(voxel_count, MAX_BLOCHSIM_VOXEL_COUNT if device == "cpu" else voxel_count)
    ]
    return Task(
        lambda _: partial(match, series, rank, group_count),
        lambda _: errors,
        setting=f"rank {rank}" + (f", {group_count} groups" if group_count else ""),
        size_ratio=voxel_count / len(series),
        overhead_s=time_call(partial(match, series[:2], rank, group_count))[1],
    )


def create_matching_task(simulator_name: str, settings: Settings) -> Task:
    """Return the task of matching 256 x 256 voxels, background included."""
    problem = _get_matching_problem(settings)
    if simulator_name == BLOCHSIM:
        return _create_blochsim_matching_task(problem, settings.device)

    def prepare_call(_: int, series: Array = problem.series) -> Callable[[], epgnet.Maps]:
        return partial(simulate_dictionary(problem.sequence).match, series, device=settings.device)

    def measure_error(maps: epgnet.Maps) -> Row:
        return problem.compare_matches(np.stack([maps.t1_ms, maps.t2_ms], axis=1)[problem.checked_indices])

    return Task(prepare_call, measure_error, prepare_call(0, problem.series[problem.checked_indices]))


@lru_cache(maxsize=1)
def _simulate_mixtures(side: int, settings: Settings) -> tuple[Any, Array]:
    """Return the phantom, and noisy time series in which each voxel is a sum of its three tissues."""
    phantom = _load_phantom(side, settings)
    images = phantom.images(build_readme_sequence(settings), epgnet.EPG(), noise=MIXTURE_NOISE, mixed=True)
    return phantom, images


def create_fractions_task(side: int, simulator_name: str, settings: Settings) -> Task:
    """Return the task of `fit_fractions` on `side` x `side` voxels, with known or unknown components."""
    phantom, images = _simulate_mixtures(side, settings)
    components = phantom.components if simulator_name == KNOWN_COMPONENTS else None

    def prepare_call(_: int) -> Callable[[], Any]:
        dictionary = simulate_dictionary(build_readme_sequence(settings))
        return partial(dictionary.fit_fractions, images, components=components)

    def measure_error(fractions: Any) -> Row:
        # Each fitted component counts toward the true one that is nearest in ln T1 and ln T2.
        fitted = np.log([fractions.t1_ms, fractions.t2_ms])
        true = np.log([phantom.components["t1_ms"], phantom.components["t2_ms"]])
        nearest_indices = np.linalg.norm(fitted[:, :, None] - true[:, None], axis=0).argmin(axis=1)
        values = np.nan_to_num(fractions.values[phantom.mask]) @ np.eye(true.shape[1])[nearest_indices]
        error = np.sqrt(np.mean((values - phantom.fractions[phantom.mask]) ** 2))
        return {"error_percent": round_significant(100 * error), "error_kind": "RMS error of a fraction"}

    return Task(prepare_call, measure_error)


@lru_cache(maxsize=1)
def _acquire_spiral(side: int, settings: Settings) -> tuple[Any, Any, Array]:
    """Return the phantom, its spiral k-space, and the field map, which has one peak near the front."""
    phantom = _load_phantom(side, settings)
    sequence = build_readme_sequence(settings)
    rows, columns = np.indices(phantom.mask.shape) / len(phantom.mask)
    b0_hz = PEAK_B0_HZ * np.exp(-((rows - 0.25) ** 2 + (columns - 0.5) ** 2) / (2 * 0.12**2))
    trajectory = epgnet.reconstruction.spiral(len(b0_hz), len(sequence), settings.select_size(48, 4))
    kspace = epgnet.reconstruction.acquire(
        phantom,
        sequence,
        epgnet.Interpolated(epgnet.EPG()),
        trajectory,
        noise=KSPACE_NOISE,
        time_ms=np.linspace(0, READOUT_MS, trajectory.shape[1]),
        b0_hz=b0_hz,
    )
    return phantom, kspace, b0_hz


def create_spiral_task(side: int, simulator_name: str, settings: Settings) -> Task:
    """Return the task of reconstructing an off-resonant spiral scan. Matching scores it, and is not timed."""
    phantom, kspace, b0_hz = _acquire_spiral(side, settings)
    sequence = build_readme_sequence(settings)
    options = {"b0_hz": b0_hz} if simulator_name == CORRECTED else {}

    def prepare_call(_: int) -> Callable[[], Any]:
        return partial(epgnet.reconstruction.reconstruct, kspace, simulate_dictionary(sequence), **options)

    def measure_error(result: Any) -> Row:
        maps = simulate_dictionary(sequence).match(
            result.coefficients, result.basis, refine=True, insist=True
        )
        return compare_maps(maps, phantom)

    return Task(prepare_call, measure_error)


def create_kspace_fit_task(side: int, simulator_name: str, settings: Settings) -> Task:
    """Return the task of `fit_kspace`, on one Cartesian line after each pulse, in order."""
    phantom = _load_phantom(side, settings)
    sequence = build_readme_sequence(settings, 1120)
    trajectory = epgnet.reconstruction.cartesian(phantom.mask.shape, len(sequence))
    kspace = epgnet.reconstruction.acquire(
        phantom, sequence, epgnet.Interpolated(epgnet.EPG()), trajectory, noise=KSPACE_NOISE
    )
    simulator = SIMULATOR_FACTORIES[simulator_name](settings.device)
    return Task(
        lambda _: partial(epgnet.reconstruction.fit_kspace, kspace, vary_sequence(sequence, 0), simulator),
        partial(compare_maps, phantom=phantom),
    )
