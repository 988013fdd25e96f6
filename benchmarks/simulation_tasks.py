"""Tasks that simulate a `Problem`, by one of our simulators or by blochsim."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from problems import (
    Array,
    Problem,
    TissueArrays,
    count_tissues,
    sample_indices,
    sample_tissues,
    vary_sequence,
)
from timing import Job, Row, Settings, Task, round_significant, time_call

import epgnet
from epgnet import Sequence, Signals, Simulator

EPG = "EPG()"
NETWORK = "Surrogate()"
INTERPOLATED_EPG = "Interpolated(EPG())"
INTERPOLATED_NETWORK = "Interpolated(Surrogate())"
UNCHECKED_NETWORK = "Surrogate().unchecked()"
#: The network on a sequence that it has seen, for which it has stored the results of its check.
REPEATED_NETWORK = "Surrogate(), repeated"
LOOSE_EPG = "EPG(tolerance=1e-2)"
#: About as accurate as blochsim at its setting, for gradients.
COARSE_EPG = "EPG(tolerance=5e-2)"
BLOCHSIM = "blochsim"

#: Creates each of our simulators for a device. Add an entry to time another.
SIMULATOR_FACTORIES: dict[str, Callable[[str], Simulator]] = {
    EPG: lambda device: epgnet.EPG(device=device),
    NETWORK: lambda device: epgnet.Surrogate(device=device),
    INTERPOLATED_EPG: lambda device: epgnet.Interpolated(epgnet.EPG(device=device)),
    INTERPOLATED_NETWORK: lambda device: epgnet.Interpolated(epgnet.Surrogate(device=device)),
    UNCHECKED_NETWORK: lambda device: epgnet.Surrogate(device=device).unchecked(),
    REPEATED_NETWORK: lambda device: epgnet.Surrogate(device=device),
    COARSE_EPG: lambda device: epgnet.EPG(5e-2, device),
    LOOSE_EPG: lambda device: epgnet.EPG(1e-2, device),
}
REFERENCE_SIMULATOR = epgnet.EPG(1e-4, "cpu")
#: The number of tissues whose errors are measured, and on which blochsim is calibrated.
CHECKED_COUNT = 32
REHEARSAL_TISSUE_COUNT = 6
#: On a rehearsal's short trains, the network's check rejects longer T2.
REHEARSAL_MAX_T2_MS = 150
#: blochsim's states and positions in a rehearsal with a slice profile, where calibration is slow.
REHEARSAL_BLOCHSIM_SETTING = (16, 8)
#: On a CPU, a simulator that does not interpolate gets at most this many tissues with a slice profile.
MAX_DIRECT_COUNT = 8000
#: The limit for blochsim is on tissues x states x positions, so that a call takes about a second.
MAX_BLOCHSIM_WORK = 60_000
#: About the cost of a derivative to blochsim, in signals.
BLOCHSIM_DERIVATIVE_COST = 3


def stack_outputs(signals: Signals, derivative_names: tuple[str, ...], indices: Array | slice) -> Array:
    """Return the signal and its derivatives for the tissues at `indices`, (outputs, tissues, samples)."""
    return np.stack([output[indices] for output in (signals.signal, *map(signals.slope, derivative_names))])


def compute_nrmse_percent(actual: Array, expected: Array) -> float:
    """Return the norm of the difference over the norm of `expected`, in percent."""
    return round_significant(100 * np.linalg.norm(actual - expected) / np.linalg.norm(expected))


class Subset(NamedTuple):
    """The tissues that a call simulates.

    Attributes:
        tissues: All of a problem's tissues, or a random sample of them.
        checked_indices: The indices in `tissues` of those whose errors are measured.
        size_ratio: The problem's number of tissues over that of `tissues`.
    """

    tissues: TissueArrays
    checked_indices: Array
    size_ratio: float


class Workload:
    """A problem with its reference signals, which all tasks of a job share.

    Args:
        problem: The problem.
        settings: The device, and whether to keep only a few of the tissues.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.signal_count = count_tissues(problem.tissues)
        self.settings = settings
        self.sequence = problem.sequence
        self.derivative_names = problem.derivative_names
        self.tissues = problem.tissues
        if settings.is_rehearsal:
            is_kept = self.tissues["t2_ms"] < REHEARSAL_MAX_T2_MS
            kept_tissues = {name: values[is_kept] for name, values in self.tissues.items()}
            self.tissues = sample_tissues(kept_tissues, REHEARSAL_TISSUE_COUNT)
        self.checked_tissues = sample_tissues(self.tissues, CHECKED_COUNT)
        self.calibration_tissues = sample_tissues(problem.calibration_tissues or self.tissues, CHECKED_COUNT)

    def simulate(self, simulator: Simulator, sequence: Sequence, tissues: TissueArrays) -> Signals:
        """Simulate `tissues` with the problem's derivatives."""
        return simulator.simulate(sequence, **tissues, derivatives=list(self.derivative_names) or False)

    @cached_property
    def reference(self) -> Array:
        """The converged outputs of call 1 for the checked tissues, (outputs, tissues, samples)."""
        signals = self.simulate(REFERENCE_SIMULATOR, vary_sequence(self.sequence, 1), self.checked_tissues)
        return stack_outputs(signals, self.derivative_names, slice(None))

    def select_subset(self, max_count: int | None) -> Subset:
        """Return up to `max_count` tissues where a slice profile makes a CPU slow, and otherwise all."""
        count = count_tissues(self.tissues)
        is_slow = self.settings.device == "cpu" and self.sequence.pulse.time_bandwidth > 0
        if not (max_count and is_slow) or self.sequence.excitation:  # spin-echo trains are short
            max_count = count
        indices = sample_indices(count, max_count)
        checked_indices = np.searchsorted(indices, sample_indices(count, CHECKED_COUNT))
        return Subset(sample_tissues(self.tissues, max_count), checked_indices, count / indices.size)

    def compare_outputs(self, outputs: Array) -> Row:
        """Return the errors of the checked tissues' `outputs`. That of any derivatives is the main one."""
        errors = np.linalg.norm(outputs[0] - self.reference[0], axis=-1)
        worst_error = np.max(errors / np.linalg.norm(self.reference[0], axis=-1))
        compared = slice(1, None) if self.derivative_names else slice(1)
        return {
            "error_percent": compute_nrmse_percent(outputs[compared], self.reference[compared]),
            "error_kind": "NRMSE of derivatives" if self.derivative_names else "NRMSE of signals",
            "worst_signal_percent": round_significant(100 * worst_error),
            "signal_count": self.signal_count,
        }


def create_simulator_task(workload: Workload, simulator_name: str) -> Task:
    """Return the task of one of `SIMULATOR_FACTORIES`."""
    simulator = SIMULATOR_FACTORIES[simulator_name](workload.settings.device)
    subset = workload.select_subset(None if isinstance(simulator, epgnet.Interpolated) else MAX_DIRECT_COUNT)
    is_first_call = simulator_name != REPEATED_NETWORK
    repeated_sequence = vary_sequence(workload.sequence, 1)

    def prepare_call(call_index: int) -> Callable[[], Signals]:
        sequence = vary_sequence(workload.sequence, call_index) if is_first_call else repeated_sequence
        return partial(workload.simulate, simulator, sequence, subset.tissues)

    def measure_error(signals: Signals) -> Row:
        outputs = stack_outputs(signals, workload.derivative_names, subset.checked_indices)
        return workload.compare_outputs(outputs)

    warm_up = prepare_call(0)
    if is_first_call:
        few_tissues = sample_tissues(workload.tissues, 2)
        warm_up = partial(workload.simulate, simulator, vary_sequence(workload.sequence, 0), few_tissues)
    return Task(prepare_call, measure_error, warm_up, "", is_first_call, subset.size_ratio)


def build_blochsim_task(
    workload: Workload, run: Callable[[Any, Array, TissueArrays], Any], score: Callable[..., Row]
) -> Task:
    """Return a task for blochsim at its cheapest accurate setting.

    Args:
        workload: The problem.
        run: The work to time, given a `Blochsim`, flip angles and tissues.
        score: Maps the `Blochsim`, the result of `run` and the checked tissues' indices to the errors.

    Returns:
        The task. If it times a subset, its time for two tissues is left out of the extrapolation.
    """
    from peer import Blochsim  # optional, and slow to import

    device = workload.settings.device
    if workload.settings.is_rehearsal and workload.sequence.pulse.time_bandwidth:
        peer = Blochsim(workload.sequence, *REHEARSAL_BLOCHSIM_SETTING, device)
    else:
        peer = Blochsim.from_calibration(workload.sequence, workload.calibration_tissues, device)
    output_cost = 1 + BLOCHSIM_DERIVATIVE_COST * len(workload.derivative_names)
    max_count = MAX_BLOCHSIM_WORK // (peer.state_count * peer.point_count * output_cost)
    subset = workload.select_subset(max(max_count, 2 * CHECKED_COUNT))

    def prepare_call(call_index: int, tissues: TissueArrays = subset.tissues) -> Callable[[], Any]:
        return partial(run, peer, vary_sequence(workload.sequence, call_index).flip_deg, tissues)

    warm_up = prepare_call(0, sample_tissues(workload.tissues, 2))
    warm_up()
    return Task(
        prepare_call,
        lambda result: score(peer, result, subset.checked_indices),
        setting=peer.describe_setting(),
        size_ratio=subset.size_ratio,
        overhead_s=time_call(warm_up)[1] if subset.size_ratio > 1 else 0.0,
    )


def create_simulation_task(workload: Workload, simulator_name: str) -> Task:
    """Return the task in which `simulator_name` simulates the workload."""
    if simulator_name != BLOCHSIM:
        return create_simulator_task(workload, simulator_name)
    names = workload.derivative_names

    def score(peer: Any, outputs: list[Array], indices: Array) -> Row:
        checked_outputs = [output[indices] for output in outputs]
        return workload.compare_outputs(
            peer.convert_outputs(checked_outputs, workload.checked_tissues, names)
        )

    return build_blochsim_task(workload, lambda peer, flips, tissues: peer.run(flips, tissues, names), score)


def define_simulation_job(
    name: str,
    title: str,
    build_problem: Callable[[Settings], Problem],
    simulators: tuple[str, ...],
    create_task: Callable[[Workload, str], Task] = create_simulation_task,
) -> Job:
    """Return a job whose problem is built on first use, and shared among its simulators."""

    @cache
    def get_workload(settings: Settings) -> Workload:
        return Workload(build_problem(settings), settings)

    return Job(name, title, simulators, lambda name, settings: create_task(get_workload(settings), name))
