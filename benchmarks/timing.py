"""The one way to time a job: warm up, alternate the simulators, and take each one's median."""

import signal
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numba.core import event

#: One result of a benchmark, as it is stored in JSON.
type Row = dict[str, Any]

MAX_CALL_COUNT = 7
#: A call that takes longer is timed once, since its noise is small beside the time that a repeat costs.
LONG_CALL_S = 1.5
#: A call is discarded if it spends more than this fraction of its time compiling or loading kernels.
MAX_COMPILATION_FRACTION = 0.05
MAX_DISCARDED_CALL_COUNT = 2
#: The limit on a task's set-up, and on each call. It keeps one row from using up the whole run.
TIMEOUT_S = 120


class Settings(NamedTuple):
    """The options of a run.

    Attributes:
        device: `"cpu"` or `"cuda"`, for our simulators and for blochsim.
        is_rehearsal: Use tiny sizes and one call, to test the code. The times then mean nothing.
    """

    device: str = "cpu"
    is_rehearsal: bool = False

    def select_size(self, full_size: int, rehearsal_size: int) -> int:
        """Return `full_size`, or in a rehearsal the smaller of the two."""
        return min(full_size, rehearsal_size) if self.is_rehearsal else full_size


class Task(NamedTuple):
    """The work of one simulator on one job.

    Attributes:
        prepare_call: Maps a call's index, from 1, to the function to time. It builds the inputs, untimed.
        measure_error: Maps the result of call 1 to `error_percent`, `error_kind` and any further fields.
        warm_up: Untimed work that loads the code, on other inputs than those of any call.
        setting: The options that are not defaults, in words.
        is_first_call: False if the simulator has seen a call's inputs before.
        size_ratio: The size of the job over that of a call. Above 1, the time is extrapolated.
        overhead_s: The part of a call's time that does not grow with its size.
    """

    prepare_call: Callable[[int], Callable[[], Any]]
    measure_error: Callable[[Any], Row] | None = None
    warm_up: Callable[[], object] | None = None
    setting: str = ""
    is_first_call: bool = True
    size_ratio: float = 1.0
    overhead_s: float = 0.0


class Job(NamedTuple):
    """One problem, and the simulators that solve it. Each simulator gives one row.

    Attributes:
        name: A unique key, as in `"dictionary/ideal"`.
        title: The job in words.
        simulators: The names that `create_task` accepts.
        create_task: Builds the task for a simulator's name and the settings.
        budget_s: Each simulator is called until its calls have taken this long.
    """

    name: str
    title: str
    simulators: tuple[str, ...]
    create_task: Callable[[str, Settings], Task]
    budget_s: float = 0.7


def round_significant(value: float) -> float:
    """Return `value` to three significant digits."""
    return float(f"{value:.3g}")


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of one call, and its wall time in seconds."""
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


class Timer(Protocol):
    """Times one task, in this process or in another."""

    def time_next_call(self) -> bool:
        """Time one call, and return whether another is needed."""
        ...

    def build_row(self) -> Row:
        """Return the time and the error."""
        ...


@dataclass
class TaskTimer:
    """Times a task in this process, after its warm-up."""

    task: Task
    budget_s: float
    is_rehearsal: bool
    _call_count: int = 0
    _times_s: list[float] = field(default_factory=list)
    _errors: Row = field(default_factory=lambda: {"error_percent": None, "error_kind": None})

    @classmethod
    def from_job(cls, job: Job, simulator_name: str, settings: Settings) -> "TaskTimer":
        """Create the task of `simulator_name`, and run its warm-up."""
        task = job.create_task(simulator_name, settings)
        if task.warm_up:
            task.warm_up()
        return cls(task, job.budget_s, settings.is_rehearsal)

    def time_next_call(self) -> bool:
        """Time one call, and return whether another is needed."""
        self._call_count += 1
        call = self.task.prepare_call(self._call_count)
        compilation_times_s: list[float] = []
        with event.install_timer("numba:compiler_lock", compilation_times_s.append):
            result, seconds = time_call(call)
        if self._call_count == 1 and self.task.measure_error:
            self._errors |= self.task.measure_error(result)

        has_compiled = sum(compilation_times_s) > MAX_COMPILATION_FRACTION * seconds
        if has_compiled and self._call_count - len(self._times_s) <= MAX_DISCARDED_CALL_COUNT:
            return True
        self._times_s.append(seconds)
        if self.is_rehearsal or len(self._times_s) == MAX_CALL_COUNT:
            return False
        return sum(self._times_s) < self.budget_s or (len(self._times_s) == 1 and seconds < LONG_CALL_S)

    def build_row(self) -> Row:
        """Return the median time, extrapolated to the whole job, with the error."""
        task = self.task
        measured_s = statistics.median_low(self._times_s)
        seconds = measured_s + max(measured_s - task.overhead_s, 0) * (task.size_ratio - 1)
        return {
            "setting": task.setting,
            "seconds": round_significant(seconds),
            "call_count": len(self._times_s),
            "is_first_call": task.is_first_call,
            "is_extrapolated": task.size_ratio > 1,
            **self._errors,
        }


@contextmanager
def _record_failure(row: Row, settings: Settings) -> Iterator[None]:
    """Suppress an exception or a timeout in the block, and store its message in `row["failure"]`."""

    def raise_timeout(*_: object) -> None:
        raise TimeoutError(f"The step took more than {TIMEOUT_S} s.")

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(0 if settings.is_rehearsal else TIMEOUT_S)  # a rehearsal may share a busy machine
    try:
        yield
    except Exception as error:
        traceback.print_exc(limit=-3)
        row["failure"] = f"{type(error).__name__}: {error}"[:300]
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)


def time_job(
    job: Job, settings: Settings, create_timer: Callable[[Job, str, Settings], Timer] = TaskTimer.from_job
) -> Iterator[Row]:
    """Time every simulator of a job. Their calls alternate, so that a drift in speed affects all alike.

    Args:
        job: The job. Use `job._replace(simulators=...)` for other simulators.
        settings: The device and the sizes.
        create_timer: Creates the timer for a job, a simulator's name and the settings.

    Yields:
        One row for each simulator, as it ends. It has `job`, `title`, `simulator` and `device`, and then
        either `failure` or the fields of `TaskTimer.build_row`.
    """
    queue: list[tuple[Row, Timer]] = []
    for name in job.simulators:
        row = {"job": job.name, "title": job.title, "simulator": name, "device": settings.device}
        with _record_failure(row, settings):
            queue.append((row, create_timer(job, name, settings)))
        if "failure" in row:
            yield row
    while queue:
        row, timer = queue.pop(0)
        with _record_failure(row, settings):
            if timer.time_next_call():
                queue.append((row, timer))
                continue
            row |= timer.build_row()
        yield row
