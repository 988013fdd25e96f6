"""Measure the general networks against EPG on data that they never saw. Writes data/evaluation.json.

It needs the published schedules and the measured slice. `EPGNET_REFERENCE` may name a directory with
further brute-force references.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from results import ROOT_DIRECTORY, write_results
from timing import Row

from epgnet import EPG, Dictionary, Maps, Pulse, Sequence, Signals, Surrogate, datasets
from epgnet._utils.types import Array, BoolArray
from epgnet.surrogate import data
from epgnet.surrogate.architecture import WIDTHS_BY_SIZE
from epgnet.surrogate.model import WEIGHTS_DIRECTORY
from epgnet.surrogate.training.evaluation import SquaredErrors

PAPER_PULSE_COUNT = 1120
#: The number of test signals for each other length of train.
SIGNAL_COUNTS_BY_LENGTH = {30: 500, 100: 500, 300: 500, 3000: 300, 10_000: 50}
T1_EDGES_MS = (100, 400, 1500, 5000)
T2_EDGES_MS = (10, 50, 300, 2000)
OFF_GRID_TISSUE_COUNT = 200


def load_networks(pulse: Pulse) -> dict[str, Surrogate]:
    """Return the general networks for `pulse` by size, unchecked and without the specialised ones."""
    return {
        size: Surrogate.load(WEIGHTS_DIRECTORY / f"{pulse.name}_{size}.npz").unchecked()
        for size in WIDTHS_BY_SIZE
    }


def split_into_regions(tissues: Array) -> Iterator[tuple[str, BoolArray]]:
    """Yield the name and the mask of each region of T1 and T2 that holds any of `tissues`."""
    t1_bins = np.digitize(tissues[:, 0], T1_EDGES_MS[1:-1])
    t2_bins = np.digitize(tissues[:, 1], T2_EDGES_MS[1:-1])
    for t1_bin, t2_bin in sorted(set(zip(t1_bins, t2_bins, strict=True))):
        edges_ms = (*T1_EDGES_MS[t1_bin : t1_bin + 2], *T2_EDGES_MS[t2_bin : t2_bin + 2])
        yield "T1 {}-{}, T2 {}-{} ms".format(*edges_ms), (t1_bins == t1_bin) & (t2_bins == t2_bin)


def evaluate_test_set(pulse: Pulse, domain: str, pulse_count: int, signal_count: int) -> Iterator[Row]:
    """Yield the errors on one random test set: whole, and at the paper's length by family and region."""
    dataset = data.generate(pulse, signal_count, "test", domain, pulse_count)
    subsets = [("length", str(pulse_count), slice(None))] if domain == "paper" else []
    if pulse_count not in SIGNAL_COUNTS_BY_LENGTH:
        subsets.append(("domain", domain, slice(None)))
    if pulse_count == PAPER_PULSE_COUNT:
        subsets += [
            (f"{domain} family", str(name), dataset.family == name) for name in np.unique(dataset.family)
        ]
        subsets += [(f"{domain} region", name, mask) for name, mask in split_into_regions(dataset.tissues)]
    for size, network in load_networks(pulse).items():
        errors = SquaredErrors.from_dataset(network.model(pulse), dataset)
        for group, name, indices in subsets:
            row = {"size": size, "group": group, "name": name, "signals": len(dataset.family[indices])}
            yield row | errors.compute_summary(indices)


def evaluate_test_sets(pulse: Pulse) -> Iterator[Row]:
    """Yield the errors on test sets of the paper's domain, the wide one and cardiac scans."""
    yield from evaluate_test_set(
        pulse, "paper", PAPER_PULSE_COUNT, 10_000 if pulse.name == "gaussian" else 2000
    )
    yield from evaluate_test_set(pulse, "wide", PAPER_PULSE_COUNT, 1500)
    yield from evaluate_test_set(pulse, "cardiac", 280, 500)
    for pulse_count, signal_count in SIGNAL_COUNTS_BY_LENGTH.items():
        yield from evaluate_test_set(pulse, "paper", pulse_count, signal_count)


def compare_maps(actual: Maps, expected: Maps) -> Row:
    """Return the mean signed and absolute differences of T1 and T2, in percent."""
    row = {}
    for name in ("t1_ms", "t2_ms"):
        difference = 100 * (getattr(actual, name) / getattr(expected, name) - 1)
        row[name] = {"bias": round(difference.mean(), 3), "absolute": round(np.abs(difference).mean(), 3)}
    return row


def compute_medians_ms(maps: Maps) -> list[float]:
    """Return the median T1 and T2."""
    return [round(np.median(maps.t1_ms), 1), round(np.median(maps.t2_ms), 1)]


def evaluate_published_schedules(pulse: Pulse) -> Iterator[Row]:
    """Yield the errors of whole dictionaries, and of derivatives and matching between the grid's points."""
    rng = np.random.default_rng(0)
    pairs = np.exp(rng.uniform(np.log([100, 10]), np.log([5000, 2000]), (2 * OFF_GRID_TISSUE_COUNT, 2)))
    t1_ms, t2_ms = pairs[pairs[:, 1] <= pairs[:, 0]][:OFF_GRID_TISSUE_COUNT].T
    scan = datasets.brain_scan()
    sequences = {name: datasets.schedule(name, pulse) for name in datasets.SCHEDULES}
    sequences["brain scan"] = scan.sequence.replace(pulse=pulse)
    for name, sequence in sequences.items():
        epg_dictionary = Dictionary.simulate(sequence, EPG())
        expected = EPG().simulate(sequence, t1_ms, t2_ms, derivatives=True)
        for size, network in load_networks(pulse).items():
            dictionary = Dictionary.simulate(sequence, network)
            actual = network.simulate(sequence, t1_ms, t2_ms, derivatives=True)
            nrmse = np.linalg.norm(dictionary.atoms - epg_dictionary.atoms) / np.linalg.norm(
                epg_dictionary.atoms
            )
            yield {
                "size": size,
                "group": "schedule",
                "name": name,
                "dictionary_nrmse": round(100 * float(nrmse), 3),
                **SquaredErrors.from_signals(actual, expected).compute_summary(),
                **compare_maps(dictionary.match(expected.signal), epg_dictionary.match(expected.signal)),
            }
            if sequence == scan.sequence:
                maps = dictionary.match(scan.coefficients[scan.mask], scan.basis)
                epg_maps = epg_dictionary.match(scan.coefficients[scan.mask], scan.basis)
                yield {
                    "size": size,
                    "group": "slice",
                    "name": name,
                    "medians_ms": compute_medians_ms(maps),
                    "epg_medians_ms": compute_medians_ms(epg_maps),
                    **compare_maps(maps, epg_maps),
                }


def evaluate_references(pulse: Pulse) -> Iterator[Row]:
    """Yield the errors against the brute-force solutions that lie within the domain."""
    directory = Path(
        os.environ.get("EPGNET_REFERENCE") or ROOT_DIRECTORY / "tests" / "support" / "brute_force"
    )
    for path in sorted(directory.glob(f"*_{pulse.name}.npz")):
        arrays = dict(np.load(path))
        sequence = Sequence.from_arrays(arrays | pulse.to_arrays() | {"sampled": True})
        if sequence.phase_steps_deg.any():
            continue
        expected = Signals(arrays["signal"], arrays["d_log_t1"], arrays["d_log_t2"])
        for size, network in load_networks(pulse).items():
            actual = network.simulate(
                sequence, arrays["t1_ms"], arrays["t2_ms"], arrays["b1"], derivatives=True
            )
            row = {"size": size, "group": "reference", "name": path.stem}
            yield row | SquaredErrors.from_signals(actual, expected).compute_summary()


def main() -> None:
    """Write data/evaluation.json."""
    rows = [
        {"pulse": pulse.name} | row
        for pulse in (Pulse.gaussian(), Pulse.sinc())
        for evaluate in (evaluate_test_sets, evaluate_published_schedules, evaluate_references)
        for row in evaluate(pulse)
    ]
    write_results("evaluation", {"rows": rows})
