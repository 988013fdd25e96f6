"""The gradient of a cost with respect to every flip angle and TR, by running the phase graph backwards.

Changing each flip in turn would take one simulation for each. Two are enough. A row turns the states x into
x' = M x, where M depends on its flip. Call the derivative of the cost with respect to the states their
*sensitivity*, s. By the chain rule,

    s = transpose(M) s'     and     d cost / d flip = s' . (dM / d flip) x

1. Forwards, record x for every row, on a *tape*.
2. Backwards, carry s from row to row. Each readout adds the cost's derivative with respect to its sample.
   The product above, averaged over the spins, is that row's gradient.

A row starts with a wait, during which dx / dt = G x for one matrix G, the *generator*. So d cost / d wait is
s . G x, from the same tape.

A Cramér-Rao bound is made of the signal's derivatives with respect to T1 or T2, so a cost may depend on
those too. Let g and h be its gradients for the signal and for one such derivative, d. We need the gradient of
g signal + h d. Dual numbers, with e^2 = 0 as in the chapter on derivatives, give that in one *sweep*:

    (h + e g) (signal + e d) = h signal + e (g signal + h d)

So each derivative takes one sweep, which starts from h + e g. The gradient is the part of its result
with an e.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler.jit import get_thread_count, map_in_parallel
from epgnet._compiler.simd import LANES
from epgnet._utils.memory import check_memory
from epgnet._utils.types import Array, Float32Array, FloatArray, IndexArray
from epgnet.epg import grouping, resolution
from epgnet.epg.job import Resolution, SimulationJob, TissueGroup
from epgnet.epg.kernels.adjoint import compute_row_gradients, get_tape_shape
from epgnet.epg.kernels.task import KernelTask
from epgnet.epg.row_gradients import compute_flip_gradient, compute_tr_gradient
from epgnet.epg.schedule import Schedule
from epgnet.sequence import Sequence
from epgnet.simulator import Pullback, Signals, stack_gradient, stack_outputs
from epgnet.tissues import Tissues

#: The gradients for `flip_deg` and optionally for `tr_ms`, by those names.
type FieldGradients = dict[str, FloatArray]

#: States and slice points may each change a probe's gradient by this many tolerances. The bound for the
#: result is ten tolerances, which leaves a margin for the tissues that are not probes.
_SEARCH_TOLERANCE_FACTOR = 2
#: A difference below this fraction of the cost's gradient for the outputs is float32's rounding.
_RELATIVE_ROUNDING = 1e-9
#: The safe number of states is computed for this many tolerances, as that bound is loose for usual trains.
_SAFE_STATE_TOLERANCE_FACTOR = 10
#: The search for states starts at the safe number over this.
_INITIAL_STATE_DIVISOR = 8
#: Slice points are a multiple of this, so that at most two tissues share the lanes of a register.
_POINT_MULTIPLE = 8


@dataclass(frozen=True)
class AdjointSolver:
    """Computes the gradients of a cost with respect to the fields of a sequence.

    Attributes:
        tolerance: That of `EPG`. The resolution is searched so that gradients are within ten times this.
        state_count: The orders that are kept, or None to search for it.
        point_count: The points on each half of the slice, or None to search for it.
    """

    tolerance: float = 1e-3
    state_count: int | None = None
    point_count: int | None = None

    def build_pullback(self, sequence: Sequence, tissues: Tissues, signals: Signals) -> Pullback:
        """Return the pullback for `tissues`. `signals` give only the outputs' shape and names."""

        def pull_back(gradient: Signals | ArrayLike) -> FloatArray:
            validated = Signals.of(stack_gradient(gradient, signals), signals.slopes)
            return self.compute_gradients(sequence, tissues, validated)["flip_deg"]

        return pull_back

    def compute_gradients(
        self, sequence: Sequence, tissues: Tissues, gradient: Signals, has_timing: bool = False
    ) -> FieldGradients:
        """Backpropagate the gradient of a real cost from the outputs to the sequence.

        Args:
            sequence: The sequence.
            tissues: The tissues, whose parameters broadcast together.
            gradient: d cost / d real part + i d cost / d imaginary part, for each output.
            has_timing: Whether to compute the gradient for `tr_ms` too.

        Returns:
            The gradients, (pulses,). That for `tr_ms` of spin echoes is for their spacing, (1,).

        Raises:
            ValueError: If the tape does not fit in memory, or the tolerance cannot be reached.
        """
        # Derivatives and tissues on which the cost does not depend need no sweep.
        derivatives = {name: values for name, values in gradient.slopes.items() if values.any()}
        tissues = tissues.broadcast().flatten()
        output_gradients = stack_outputs(Signals.of([gradient.signal, *derivatives.values()], derivatives))
        output_gradients = output_gradients.reshape(1 + len(derivatives), tissues.size, sequence.n_samples)
        used_indices = np.flatnonzero(output_gradients.any(axis=(0, 2)))
        tissues = tissues.take(used_indices)
        schedule = Schedule(
            sequence, tissues, tuple(derivatives), max_tangent_count=1, tolerance=self.tolerance
        )

        def sweep_group(indices: IndexArray) -> FieldGradients:
            group = TissueGroup.from_tissues(schedule, tissues.take(indices))
            group_gradients = output_gradients[:, used_indices[indices]]
            chosen = self._choose_resolution(group, group_gradients, has_timing)
            tissue_gradients = _run_sweeps(group, chosen, group_gradients, has_timing)
            return {name: values.sum(axis=0) for name, values in tissue_gradients.items()}

        totals = {"flip_deg": np.zeros(len(sequence))}
        if has_timing:
            totals["tr_ms"] = np.zeros(1 if sequence.excitation else len(sequence))
        for group_totals in map_in_parallel(sweep_group, grouping.group_tissues(schedule, tissues)):
            for name, values in group_totals.items():
                totals[name] += values
        return totals

    def _choose_resolution(self, group: TissueGroup, output_gradients: Array, has_timing: bool) -> Resolution:
        """Raise the states, and then the slice points, until the gradients of the probes converge.

        A gradient can need a finer resolution than the signal, so the signal's would not be safe.
        """
        schedule = group.schedule
        state_count = self.state_count if schedule.has_orders else 1
        point_count = self.point_count if schedule.is_selective else 1
        if state_count and point_count:
            return Resolution(state_count, point_count)

        probe_indices, _ = grouping.select_worst_case_tissues(group)
        probes = group.select_tissues(probe_indices)
        test_gradient = _mix_gradients(output_gradients)
        probe_gradients = np.repeat(test_gradient, probe_indices.size, axis=1)
        rounding = _RELATIVE_ROUNDING * float(np.linalg.norm(test_gradient))
        tolerance = _SEARCH_TOLERANCE_FACTOR * self.tolerance

        @cache
        def run_trial(states: int, points: int) -> FieldGradients:
            return _run_sweeps(probes, Resolution(states, points), probe_gradients, has_timing)

        def is_too_coarse(coarse: tuple[int, int], fine: tuple[int, int]) -> bool:
            expected = run_trial(*fine)  # first, so that a tape that is too large raises before any work
            return _exceeds_tolerance(run_trial(*coarse), expected, tolerance, rounding)

        _, estimated_point_count = resolution.estimate_resolution(schedule, group.tissues, tolerance)
        points = point_count or _POINT_MULTIPLE * math.ceil(estimated_point_count / _POINT_MULTIPLE)
        safe_count = resolution.count_safe_states(
            schedule, group.tissues, _SAFE_STATE_TOLERANCE_FACTOR * self.tolerance
        )
        if schedule.config.spoiler_along_slice:  # high orders give signal that a coarse slice would hide
            state_count = state_count or safe_count
        states = state_count or math.ceil(safe_count / _INITIAL_STATE_DIVISOR)
        # High orders can matter where middle ones do not, so each count is compared with the safe one.
        while not state_count and is_too_coarse((states, points), (safe_count, points)):
            states = min(states + states // 2 + 1, safe_count)
        while not point_count and is_too_coarse((states, points), (states, 2 * points)):
            points *= 2
            if points >= resolution.MAX_POINT_COUNT:
                raise ValueError(
                    f"The gradient does not reach tolerance = {self.tolerance:g} with {points} slice points "
                    f"for t2_ms = {group.tissues.t2_ms.max():g}. Raise the tolerance, or fix slice_points."
                )
        return Resolution(states, points)


def _mix_gradients(output_gradients: Array) -> Array:
    """Return a combination of all tissues' `output_gradients`, (outputs, 1, samples), to test probes with.

    A probe's own gradient may be zero at samples that matter for other tissues. The weights are random, so
    that opposite gradients do not cancel, and seeded, so that results are reproducible.
    """
    weights = np.random.default_rng(0).normal(size=(1, output_gradients.shape[1]))
    return np.einsum("mt,ots->oms", weights, output_gradients)


def _exceeds_tolerance(
    actual: FieldGradients, expected: FieldGradients, tolerance: float, rounding: float
) -> bool:
    """Return whether any tissue's gradient has a relative error over `tolerance`, beyond `rounding`."""
    for name, values in expected.items():
        errors = np.linalg.norm(actual[name] - values, axis=-1)
        if np.any(errors > tolerance * np.linalg.norm(values, axis=-1) + rounding):
            return True
    return False


def _run_sweeps(
    group: TissueGroup, chosen: Resolution, output_gradients: Array, has_timing: bool
) -> FieldGradients:
    """Return the gradients, (tissues, pulses), for `output_gradients`, (outputs, tissues, samples)."""
    schedule = group.schedule
    tasks = SimulationJob.from_group(group, chosen).build_tasks()
    signal_gradients, *derivative_gradients = output_gradients
    # A thread gets enough tissues to fill the lanes of a register.
    block_size = max(
        math.ceil(group.tissues.size * len(tasks) / get_thread_count()), LANES // tasks[0].position_count
    )
    blocks = [(index, part) for index, task in enumerate(tasks) for part in task.split_tissues(block_size)]
    tape_bytes = math.prod(get_tape_shape(tasks[0])) * np.dtype(np.float32).itemsize
    check_memory(
        tape_bytes * min(len(blocks), get_thread_count()),
        f"t2_ms = {group.tissues.t2_ms.max():g} and {len(schedule.sequence):,} pulses need a gradient tape",
        "use a shorter train or T2, or fewer states",
    )

    def sweep_block(block: tuple[int, KernelTask]) -> Float32Array:
        pass_index, task = block
        # Every sweep adds the signal's part, so each gets an equal fraction of it.
        parts = [signal_gradients[task.tissue_indices] / len(tasks)]
        if derivative_gradients:
            parts.insert(0, derivative_gradients[pass_index][task.tissue_indices])
        numbers = np.stack(parts, axis=-1)
        channels = [numbers.real, numbers.imag][: task.config.channel_count]
        return compute_row_gradients(task, np.stack(channels, axis=2, dtype=np.float32), has_timing)

    results = np.concatenate(list(map_in_parallel(sweep_block, blocks)))
    row_gradients = results.reshape(len(tasks), group.tissues.size, *results.shape[1:]).sum(axis=0)
    gradients = {"flip_deg": compute_flip_gradient(schedule, row_gradients)}
    if has_timing:
        gradients["tr_ms"] = compute_tr_gradient(schedule, row_gradients)
    return gradients
