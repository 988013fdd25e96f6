"""Count the refusals of wrong and right sequences on seeded scans. Writes data/wrong_models.json.

Each scan is reconstructed and matched with three dictionaries: its own, one without its inversion, and one of
another train. The scans have noise, and a B1 error that no dictionary models.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from results import write_results

import epgnet
from epgnet._compiler.jit import map_in_parallel
from epgnet.reconstruction import KSpace, acquire, radial, reconstruct, spiral

SIDE = 48
#: A wrong dictionary counts if it moves the median T1 or T2 by more than this.
MIN_RELATIVE_ERROR = 0.2


class Case(NamedTuple):
    """A scan as k-space and as noisy time series, and the sequences to map it with, by name."""

    kspace: KSpace
    images: np.ndarray
    mask: np.ndarray
    sequences: dict[str, epgnet.Sequence]


def draw_flips(rng: np.random.Generator, pulse_count: int) -> np.ndarray:
    """Draw a train of two to six lobes."""
    return epgnet.trains.lobes(rng.uniform(15, 75, rng.integers(2, 7)), pulse_count)


def draw_trajectory(rng: np.random.Generator, pulse_count: int) -> np.ndarray:
    """Draw a radial, spiral or Cartesian trajectory, (pulses, points, 2)."""
    kind = rng.choice(["radial", "spiral", "ordered lines", "shuffled lines"])
    if kind == "radial":
        return radial(SIDE, pulse_count)
    if kind == "spiral":
        return spiral(SIDE, pulse_count, interleaves=12)
    rows = np.arange(pulse_count) % SIDE
    if kind == "shuffled lines":
        rows = rng.permutation(rows)
    return np.stack(np.broadcast_arrays(rows[:, None], np.arange(SIDE)), axis=-1) - SIDE // 2


def draw_case(seed: int) -> Case:
    """Simulate the scan of `seed`, with a B1 error of up to 10%."""
    rng = np.random.default_rng(seed)
    pulse_count = int(rng.choice([480, 720, 1000]))
    pulse = str(rng.choice(["ideal", "sinc", "gaussian"]))
    sequence = epgnet.Sequence(draw_flips(rng, pulse_count), rng.uniform(9, 15), 3, ti_ms=20, pulse=pulse)
    true_sequence = sequence.replace(flip_deg=sequence.flip_deg * rng.uniform(0.9, 1.1))
    phantom = epgnet.datasets.brain_phantom(SIDE)
    simulator = epgnet.Interpolated(epgnet.EPG())
    noise = rng.uniform(0.001, 0.01)
    trajectory = draw_trajectory(rng, pulse_count)
    kspace = acquire(
        phantom, true_sequence, simulator, trajectory, coils=int(rng.choice([4, 8])), noise=noise, seed=seed
    )
    sequences = {
        "right": sequence,
        "no inversion": sequence.replace(ti_ms=None),
        "another train": sequence.replace(flip_deg=draw_flips(rng, pulse_count)),
    }
    images = phantom.images(true_sequence, simulator, noise=5 * noise)
    return Case(kspace, images, phantom.white_matter | phantom.grey_matter, sequences)


def map_case(case: Case, dictionary: epgnet.Dictionary, source: str, insist: bool) -> np.ndarray | None:
    """Return the median T1 and T2 from the case's `source`, or None if the dictionary is refused."""
    try:
        if source == "k-space":
            result = reconstruct(case.kspace, dictionary, insist=insist)
            maps = dictionary.match(result.coefficients, result.basis, insist=insist)
        else:
            maps = dictionary.match(case.images, insist=insist)
    except ValueError:
        return None
    return np.median([maps.t1_ms[case.mask], maps.t2_ms[case.mask]], axis=1)


def evaluate_case(seed: int) -> Iterator[tuple[str, str, bool]]:
    """Yield the source, the sequence's name and whether it is refused. See `MIN_RELATIVE_ERROR`."""
    case = draw_case(seed)
    simulator = epgnet.Interpolated(epgnet.EPG())
    dictionaries = {
        name: epgnet.Dictionary.simulate(sequence, simulator) for name, sequence in case.sequences.items()
    }
    for source in ("k-space", "time series"):
        medians = {
            name: map_case(case, dictionary, source, insist=True) for name, dictionary in dictionaries.items()
        }
        for name, dictionary in dictionaries.items():
            if name == "right" or np.abs(medians[name] / medians["right"] - 1).max() > MIN_RELATIVE_ERROR:
                yield source, name, map_case(case, dictionary, source, insist=False) is None


def main(seeds: range = range(1000, 1110)) -> None:
    """Write data/wrong_models.json. The limits were chosen on other seeds, 0 to 39."""
    outcomes: dict[tuple[str, str], list[bool]] = {}
    for case_outcomes in map_in_parallel(lambda seed: list(evaluate_case(seed)), seeds):
        for source, name, is_refused in case_outcomes:
            outcomes.setdefault((source, name), []).append(is_refused)
    rows = [
        {"source": source, "sequence": name, "scans": len(refusals), "refused": sum(refusals)}
        for (source, name), refusals in outcomes.items()
    ]
    write_results("wrong_models", {"rows": rows})
    print(*rows, sep="\n")
