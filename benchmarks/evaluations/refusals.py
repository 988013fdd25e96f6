"""Test that the Surrogate is accurate or raises an error, and time its check. Writes data/refusals.json."""

import re
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
from problems import vary_sequence
from results import write_results
from timing import Row, round_significant

from epgnet import EPG, Dictionary, Interpolated, Pulse, Sequence, Surrogate, datasets, trains
from epgnet._utils.types import Array, FloatArray
from epgnet.parameters import RELAXATION_PARAMETERS
from epgnet.simulator import OutsideDomain, simulate_stacked
from epgnet.surrogate.data.examples import draw_example
from epgnet.tissues import Tissues
from evaluations import hard_requests

PULSES = (Pulse.gaussian(), Pulse.sinc())
SIZES = ("paper", "large")


class Response(NamedTuple):
    """The outcome of a request, with the tissues that were accepted and their outputs, or None."""

    outcome: str
    tissues: Tissues
    outputs: Array | None = None


def compute_bounds(outputs: Array) -> FloatArray:
    """Return the Cramér-Rao bounds on PD and each unknown, from real outputs (outputs, tissues, samples)."""
    jacobian = outputs.swapaxes(0, 1).astype(float)
    return np.sqrt(np.einsum("nii->ni", np.linalg.inv(jacobian @ jacobian.mT)))


def submit_request(
    network: Surrogate, sequence: Sequence, tissues: Tissues, derivative_names: tuple[str, ...]
) -> Response:
    """Simulate `tissues`. If the error message names a range of T2, retry with the tissues in that range."""
    try:
        return Response("accepted", tissues, simulate_stacked(network, sequence, tissues, derivative_names))
    except OutsideDomain as error:
        t2_range = re.search(r"t2_ms from (\d+) to (\d+)", str(error))
    if not t2_range:
        return Response("refused", tissues)
    subset = tissues.take((int(t2_range[1]) <= tissues.t2_ms) & (tissues.t2_ms <= int(t2_range[2])))
    if not subset.size:
        return Response("refused", tissues)
    try:
        return Response("narrowed", subset, simulate_stacked(network, sequence, subset, derivative_names))
    except OutsideDomain:
        return Response("refused again", tissues)


def evaluate_hard_requests(count: int = 1000) -> Row:
    """Compare every accepted tissue of `count` requests with EPG. One request in ten has a bound pool."""
    outcomes: Counter[str] = Counter()
    tissue_counts: Counter[str] = Counter()
    worst_percent = {"signal": 0.0, "bound": 0.0}
    for index in range(count):
        rng = np.random.default_rng([2027, index])
        has_bound_pool = index % 10 == 9
        sequence = hard_requests.draw_sequence(rng, PULSES[index % 2], is_prepared=rng.random() < 0.15)
        arguments = hard_requests.draw_tissues(rng, rng.choice([1, 8, 40]), has_bound_pool)
        unknown = (*RELAXATION_PARAMETERS, "bound_fraction") if has_bound_pool else RELAXATION_PARAMETERS
        derivative_names = unknown if rng.random() < 0.5 else ()
        outcome, tissues, actual = submit_request(
            Surrogate(SIZES[index // 2 % 2]),
            sequence,
            Tissues.from_arguments(**arguments).broadcast(),
            derivative_names,
        )
        outcomes[outcome] += 1
        if actual is None:
            continue
        expected = simulate_stacked(EPG(), sequence, tissues, derivative_names)
        errors = {
            "signal": np.linalg.norm(actual[0] - expected[0], axis=1) / np.linalg.norm(expected[0], axis=1)
        }
        if derivative_names:
            errors["bound"] = np.abs(compute_bounds(actual) / compute_bounds(expected) - 1)
        for name, error in errors.items():
            worst_percent[name] = max(worst_percent[name], round_significant(100 * error.max()))
            tissue_counts[name] += tissues.size
    return {"requests": count, "outcomes": outcomes, "tissues": tissue_counts, "worst_percent": worst_percent}


def measure_acceptance(count: int = 200) -> dict[str, float]:
    """Return, for each pulse, the percentage of the paper's domain that is accepted with derivatives."""
    percentages = {}
    for pulse in PULSES:
        accepted_count = 0
        for index in range(count):
            family = trains.PAPER_FAMILIES[index % len(trains.PAPER_FAMILIES)]
            sequence, t1_ms, t2_ms = draw_example(np.random.default_rng([2028, index]), family, 1120, pulse)
            tissue = Tissues.from_arguments([t1_ms], [t2_ms], [1])
            response = submit_request(Surrogate(), sequence, tissue, RELAXATION_PARAMETERS)
            accepted_count += response.outcome == "accepted"
        percentages[pulse.name] = 100 * accepted_count / count
    return percentages


def measure_check_cost(schedule_name: str, pulse: Pulse, repeat_count: int = 5) -> Row:
    """Return the CPU time of a published schedule's interpolated dictionary, and what the check adds."""
    schedule = datasets.schedule(schedule_name, pulse)
    times_s = []
    for network in (Surrogate().unchecked(), Surrogate()) * repeat_count:
        sequence = vary_sequence(schedule, 0)
        start = time.process_time()
        Dictionary.simulate(sequence, Interpolated(network))
        times_s.append(time.process_time() - start)
    unchecked_s, checked_s = np.median(np.reshape(times_s, (-1, 2)), axis=0)
    return {
        "schedule": schedule_name,
        "pulse": pulse.name,
        "seconds": round_significant(checked_s),
        "added_percent": round(100 * (checked_s / unchecked_s - 1)),
    }


def main() -> None:
    """Write data/refusals.json."""
    results = {
        "dictionaries": [measure_check_cost(name, pulse) for pulse in PULSES for name in datasets.SCHEDULES],
        "paper_percent": measure_acceptance(),
        "hard": evaluate_hard_requests(),
    }
    write_results("refusals", results)
