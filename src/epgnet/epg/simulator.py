"""The EPG simulator."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler import blas, cuda
from epgnet._compiler.jit import create_progress_bar
from epgnet._utils import validation
from epgnet._utils.types import Array
from epgnet.epg import execution
from epgnet.epg.execution import CountedPlan
from epgnet.epg.grouping import group_tissues
from epgnet.epg.job import ConstantsCache, create_group_factory
from epgnet.epg.plan import Planner
from epgnet.epg.pullback import AdjointSolver
from epgnet.epg.resolution import MAX_POINT_COUNT, prefers_isochromats
from epgnet.epg.schedule import Schedule
from epgnet.request import build_request, has_real_signals
from epgnet.sequence import MAX_PULSE_COUNT, SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Derivatives, Pullback, Sequences, Signals
from epgnet.tissues import Tissues

#: A GPU needs no small groups to share the work evenly, and larger ones take fewer searches.
_GPU_GROUP_SIZE_FACTOR = 64


@dataclass(frozen=True)
class EPG:
    """Extended phase graphs with finite pulses, slice profile and exact derivatives.

    Args:
        tolerance: Bound on each signal's relative error, from 1e-4 to 0.1. Derivatives are within five
            times this. States and slice points are chosen per tissue to meet it.
        device: `"cpu"` for every core, `"cuda"` for an NVIDIA GPU, or `"auto"` for a GPU if one works
            and the job is large enough to gain from it.
        states: Fix the number of configuration orders. The tolerance then no longer covers truncation.
        slice_points: Fix the number of points on each half of the slice, with the same caveat.
        progress: Show a progress bar for work that takes over two seconds.

    Raises:
        ValueError: If an argument is out of range, or `device` is `"cuda"` and no GPU works.
    """

    tolerance: float = 1e-3
    device: str = "auto"
    _: KW_ONLY
    states: int | None = None
    slice_points: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        validation.check_scalar(
            "tolerance", self.tolerance, 1e-4, 0.1, "Single precision cannot promise less than 1e-4."
        )
        cuda.check_device(self.device)
        if self.states is not None:
            validation.check_integer("states", self.states, 1, MAX_PULSE_COUNT)
        if self.slice_points is not None:
            validation.check_integer("slice_points", self.slice_points, 1, MAX_POINT_COUNT)

    def simulate(
        self,
        sequence: Sequences,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = False,
        **others: ArrayLike,
    ) -> Signals:
        """Simulate tissues whose parameters broadcast together.

        Args:
            sequence: A sequence, or a list of sequences with equally many samples.
            t1_ms: The tissues' T1, in ms.
            t2_ms: Their T2, in ms.
            b1: Their factor on the flip angle.
            derivatives: The names of the parameters to differentiate for, or True for T1 and T2.
            **others: `b0_hz`, `diffusion_um2_ms`, and for magnetisation transfer `bound_fraction`,
                `exchange_per_s`, `bound_t1_ms` and `bound_absorption_us`.

        Returns:
            Signals for M0 = 1, with the tissues' shape followed by the samples. A list of sequences adds a
            first axis.

        Raises:
            ValueError: If a value is one that no tissue has, the sequence cannot model a parameter, or the
                result would not fit in memory.
        """
        sequences, tissues, out, signals, derivative_names = build_request(
            sequence, t1_ms, t2_ms, b1, derivatives, **others
        )
        self._fill_signals(out, sequences, tissues, derivative_names)
        return signals

    def differentiate(
        self,
        sequence: Sequence,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = True,
        **others: ArrayLike,
    ) -> tuple[Signals, Pullback]:
        """Simulate, and return a function that gives the gradient of any cost for every flip angle.

        Args:
            sequence: One sequence.
            t1_ms: The tissues' T1, in ms. It broadcasts with the other parameters.
            t2_ms: Their T2, in ms.
            b1: Their factor on the flip angle.
            derivatives: The parameters whose derivatives the cost depends on, or True for T1 and T2.
            **others: Further tissue parameters, as for `simulate`.

        Returns:
            The signals, as from `simulate`, and the pullback. That function takes the gradient of a real cost
            with respect to the outputs, as `Signals` or as one array for the signal. For a complex output
            that is d cost / d real part + i d cost / d imaginary part. It returns the gradient with respect
            to `flip_deg`, (pulses,), within ten times `tolerance`. It runs on the CPU.

        Raises:
            ValueError: If `sequence` is a list, or as for `simulate`.
        """
        validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
        signals = self.simulate(sequence, t1_ms, t2_ms, b1, derivatives, **others)
        tissues = Tissues.from_arguments(t1_ms, t2_ms, b1, **others)
        solver = AdjointSolver(self.tolerance, self.states, self.slice_points)
        return signals, solver.build_pullback(sequence, tissues, signals)

    @blas.limit_to_one_thread()
    def simulate_projected(
        self, sequence: Sequence, tissues: Tissues, derivative_names: tuple[str, ...], projection: Array
    ) -> Array:
        """Simulate as `ProjectingSimulator` describes. A GPU returns only the products to the host."""
        is_real = has_real_signals(sequence, tissues, derivative_names) and np.isrealobj(projection)
        dtype = np.float32 if is_real else np.complex64
        out = np.empty((1, 1 + len(derivative_names), tissues.size, projection.shape[1]), dtype)
        self._fill_signals(out, (sequence,), tissues, derivative_names, projection.astype(dtype))
        return out[0]

    def _fill_signals(
        self,
        out: Array,
        sequences: tuple[Sequence, ...],
        tissues: Tissues,
        derivative_names: tuple[str, ...],
        projection: Array | None = None,
    ) -> None:
        """Fill `out`, which is (sequences, outputs, tissues, samples or width)."""
        schedules = [
            Schedule(sequence, tissues, derivative_names, tolerance=self.tolerance) for sequence in sequences
        ]

        if self.states is None and self.slice_points is None:
            for schedule in schedules:
                if prefers_isochromats(schedule, tissues, self.tolerance):
                    schedule.switch_to_isochromats()
        # Each pass gets its own resolution, as a derivative for B1 needs far more points than the others. The
        # passes run last to first, so that each puts its signal where the next one will overwrite it.
        stop = out.shape[1]
        for names in reversed(schedules[0].passes):
            start = stop - len(names)
            pass_schedules = [schedule.select_pass(names) for schedule in schedules]
            self._run_pass(out[:, start - 1 : stop], pass_schedules, tissues, projection)
            stop = start

    def _run_pass(
        self, out: Array, schedules: list[Schedule], tissues: Tissues, projection: Array | None
    ) -> None:
        """Fill `out` with the signal and the derivatives of one pass, on the device that suits."""

        def create_plans(group_size_factor: int) -> list[CountedPlan]:
            cache: ConstantsCache = {}
            plans = []
            for sequence_out, schedule in zip(out, schedules, strict=True):
                create_group = create_group_factory(schedule, tissues, cache)
                planner = Planner(
                    sequence_out, create_group, self.tolerance, self.states, self.slice_points, projection
                )
                for indices in group_tissues(schedule, tissues, group_size_factor):
                    plans.append(CountedPlan(planner.plan_group(indices), indices.size))
            return plans

        def show_progress(signal_counts: Iterable[int]) -> None:
            with create_progress_bar("EPG", len(schedules) * tissues.size, "signal", self.progress) as bar:
                for signal_count in signal_counts:
                    bar.update(signal_count)

        if not cuda.try_run_on_gpu(
            self.device,
            execution.list_self_tests(schedules),
            lambda: execution.count_work(
                schedules, tissues, self.tolerance, self.states, self.slice_points, out.nbytes
            ),
            lambda: show_progress(execution.execute_on_gpu(create_plans(_GPU_GROUP_SIZE_FACTOR))),
        ):
            show_progress(execution.execute_on_cpu(create_plans(1)))
