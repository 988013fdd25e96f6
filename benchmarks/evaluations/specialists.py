"""Measure the networks for prepared scans and for magnetisation transfer. Writes data/specialists.json."""

import time
from collections.abc import Iterator

from results import write_results
from timing import Row, round_significant, time_call

import epgnet
from epgnet import EPG, Pulse, Surrogate
from epgnet.surrogate import data
from epgnet.surrogate.architecture import WIDTHS_BY_SIZE
from epgnet.surrogate.model import RESIDUAL_MODEL_PULSES
from epgnet.surrogate.training.evaluation import SquaredErrors

#: For each kind of network, the number of test signals by length of train. It trained on the first length.
TEST_SETS = {"prepared": {280: 1000, 1120: 100}, "transfer": {400: 300, 1120: 100}}
#: A test set of at least this size also gets a row for each family of cardiac trains.
MIN_COUNT_FOR_FAMILIES = 1000
#: A seed that no training run has used, for its examples or for its own test.
SEED = 2027
UNKNOWN = ("t1_ms", "t2_ms", "bound_fraction")
BRAIN_TISSUES = {"t1_ms": [1100, 1600], "t2_ms": [60, 90], "bound_fraction": [0.14, 0.07]}


def evaluate_test_set(kind: str, pulse: Pulse, pulse_count: int, signal_count: int) -> Iterator[Row]:
    """Yield the errors on a whole test set, including the examples that the check would reject."""
    dataset = data.generate(pulse, signal_count, "test", kind, pulse_count, SEED)
    subsets = {"all": slice(None)}
    if signal_count >= MIN_COUNT_FOR_FAMILIES:
        subsets |= {name: dataset.family == name for name in ("cardiac", "heartbeats")}
    for size in WIDTHS_BY_SIZE if kind == "transfer" else ["paper"]:
        errors = SquaredErrors.from_dataset(Surrogate(size).model(pulse, kind), dataset)
        for family, indices in subsets.items():
            row = {"kind": kind, "size": size, "pulse": pulse.name, "pulses": pulse_count, "family": family}
            yield row | {"signals": len(dataset.family[indices])} | errors.compute_summary(indices)


def evaluate_design() -> Row:
    """Design a train for T1, T2 and the bound fraction, and compare its bounds with a Monte Carlo by EPG."""
    flips = epgnet.trains.lobes([35, 60, 25, 45], 400)
    start = epgnet.Sequence(flips, 10, 3, ti_ms={0: 20, 200: 20}, pulse="sinc")
    start_processor_s = time.process_time()
    design, seconds = time_call(
        lambda: epgnet.optimize_flips(
            start, Surrogate("large"), **BRAIN_TISSUES, unknown=UNKNOWN, knots=8, generations=25
        )
    )
    row = {
        "seconds": round_significant(seconds),
        "processor_seconds": round_significant(time.process_time() - start_processor_s),
        "objective": round_significant(design.objective),
    }
    options = BRAIN_TISSUES | {"unknown": UNKNOWN, "noise": 0.002}
    for key, bounds in (
        ("before", epgnet.crlb(start, EPG(), **options)),
        ("after", epgnet.crlb(design.sequence, EPG(), **options)),
        ("monte_carlo", epgnet.monte_carlo(design.sequence, EPG(), repeats=500, **options)),
    ):
        row[key] = {name: list(map(round_significant, getattr(bounds, name))) for name in UNKNOWN}
    return row


def main() -> None:
    """Write data/specialists.json."""
    rows = [
        row
        for kind, signal_counts in TEST_SETS.items()
        for pulse in map(Pulse.named, RESIDUAL_MODEL_PULSES[kind])
        for pulse_count, signal_count in signal_counts.items()
        for row in evaluate_test_set(kind, pulse, pulse_count, signal_count)
    ]
    write_results("specialists", {"errors": rows, "design": evaluate_design()})
