"""The protocols of a simulator, its result, and functions that call any simulator."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeGuard, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, select_python_or_cli_text
from epgnet._utils.types import Array, FloatArray
from epgnet.parameters import PARAMETERS, RELAXATION_PARAMETERS
from epgnet.sequence import Sequence
from epgnet.tissues import Tissues

#: One sequence, or a batch of them.
type Sequences = Sequence | list[Sequence] | tuple[Sequence, ...]
#: The names of the parameters to differentiate for, or True for T1 and T2.
type Derivatives = bool | str | Iterable[str]


class OutsideDomain(ValueError):
    """A valid request that this simulator cannot compute accurately, though another can."""


@dataclass(frozen=True, eq=False)
class Signals:
    """Simulated signals for M0 = 1, with the tissues' shape followed by the sampled pulses.

    Attributes:
        signal: float32, or complex64 where RF phases or off-resonance make it complex.
        d_log_t1: Derivative with respect to ln T1, or None if it was not requested.
        d_log_t2: The same for ln T2.
    """

    signal: Array
    d_log_t1: Array | None = None
    d_log_t2: Array | None = None
    _others: Mapping[str, Array] = field(default_factory=dict, repr=False)
    _tissues: Tissues | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, stack: Array | list[Array], wanted: Iterable[str], tissues: Tissues | None = None
    ) -> "Signals":
        """Create signals from stacked outputs.

        Args:
            stack: The signal and then its derivatives, (1 + derivatives, ..., samples).
            wanted: The parameter of each derivative, such as `"t1_ms"`. Their scale is that of `slopes`.
            tissues: The simulated tissues, which `derivative` needs for times and rates.

        Returns:
            Signals that hold the items of `stack`, without copying them.

        Raises:
            ValueError: If `stack` does not have one derivative for each name.
        """
        derivatives = dict(zip(wanted, stack[1:], strict=True))
        d_log_t1 = derivatives.pop("t1_ms", None)
        d_log_t2 = derivatives.pop("t2_ms", None)
        return cls(stack[0], d_log_t1, d_log_t2, derivatives, tissues)

    @property
    def slopes(self) -> dict[str, Array]:
        """The requested derivatives by name, with respect to ln x for times and rates, and otherwise to x."""
        derivatives = {"t1_ms": self.d_log_t1, "t2_ms": self.d_log_t2, **self._others}
        return {name: values for name in PARAMETERS if (values := derivatives.get(name)) is not None}

    def slope(self, name: str) -> Array:
        """Get one of `slopes`.

        Args:
            name: A tissue parameter, such as `"t2_ms"`.

        Returns:
            The derivative with respect to ln x for a time or a rate, and otherwise to x. It has the shape
            of `signal`.

        Raises:
            ValueError: If that derivative was not simulated.
        """
        validation.check_choice("name", name, tuple(PARAMETERS))
        derivatives = self.slopes
        if name not in derivatives:
            raise ValueError(f"The derivative for {name} was not simulated. Pass derivatives=[{name!r}].")
        return derivatives[name]

    def derivative(self, name: str) -> Array:
        """Compute a derivative with respect to a parameter itself, and not its logarithm.

        Args:
            name: A tissue parameter, such as `"t2_ms"`.

        Returns:
            The derivative per unit of that argument, with the shape of `signal`.

        Raises:
            ValueError: If that derivative was not simulated, or the signals were created without tissues.
        """
        coordinate_derivative = self.slope(name)
        if not PARAMETERS[name].is_logarithmic:
            return coordinate_derivative
        if self._tissues is None:
            raise ValueError(f"These signals do not hold {name}. Divide slope({name!r}) by it.")
        return coordinate_derivative / getattr(self._tissues, name)[..., None].astype(np.float32)


@runtime_checkable
class Simulator(Protocol):
    """Any object that computes signals from a sequence and tissues."""

    def simulate(
        self,
        sequence: Sequences,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = False,
        **others: ArrayLike,
    ) -> Signals:
        """Simulate a sequence for tissues whose parameters broadcast together.

        Args:
            sequence: A sequence, or a list of them with equally many samples, which is one batch.
            t1_ms: The longitudinal relaxation times.
            t2_ms: The transverse relaxation times.
            b1: The factors on every flip angle.
            derivatives: A list of parameter names, or True for T1 and T2.
            others: Further tissue parameters, such as `b0_hz`. An implementation may omit `others`, and
                then receives only True or False as `derivatives`.

        Returns:
            Signals with the tissues' shape, followed by time. A list of sequences adds a first axis.

        Raises:
            ValueError: If an argument is invalid.
            OutsideDomain: If this simulator cannot compute the request accurately.
        """
        ...


@runtime_checkable
class ProjectingSimulator(Simulator, Protocol):
    """A simulator that can multiply its outputs by a matrix on the device that computes them."""

    def simulate_projected(
        self, sequence: Sequence, tissues: Tissues, derivative_names: tuple[str, ...], projection: Array
    ) -> Array:
        """Simulate one sequence, and return the products of its outputs with a matrix.

        Args:
            sequence: The sequence.
            tissues: The tissues, along one axis.
            derivative_names: The parameters to differentiate for.
            projection: Real or complex, (samples, width). Its columns must span most of each signal,
                because a simulator may estimate the signals' norms from the products.

        Returns:
            The products of the signal and then of each derivative, (1 + derivatives, tissues, width).

        Raises:
            OutsideDomain: If this simulator cannot compute the request accurately.
        """
        ...


#: Maps the gradient of a cost with respect to the outputs to its gradient with respect to `flip_deg`.
type Pullback = Callable[[Signals | ArrayLike], FloatArray]


@runtime_checkable
class Differentiable(Protocol):
    """A simulator that can also compute the gradient of a cost with respect to every flip angle."""

    def differentiate(
        self,
        sequence: Sequence,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = True,
        **others: ArrayLike,
    ) -> tuple[Signals, Pullback]:
        """Simulate one sequence as `Simulator.simulate` does, and return the signals and their pullback."""
        ...


def stack_outputs(signals: Signals) -> Array:
    """Return the signal and then the derivatives of `signals`, along a new first axis."""
    derivatives = signals.slopes.values()
    return np.stack([signals.signal, *derivatives]) if derivatives else signals.signal[None]


def stack_gradient(gradient: Signals | ArrayLike, signals: Signals) -> Array:
    """Validate the argument of a pullback.

    Args:
        gradient: A cost's gradient with respect to the outputs, or an array with that for the signal alone.
        signals: The outputs.

    Returns:
        The gradient in the layout of `stack_outputs(signals)`, with zeros for each output that it omits.

    Raises:
        ValueError: If it has another shape than the signal, or names a derivative that was not simulated.
    """
    if not isinstance(gradient, Signals):
        gradient = Signals(validation.check_numeric("gradient", gradient, "iufc"))
    for name in gradient.slopes:
        if name not in signals.slopes:
            raise ValueError(
                f"gradient has a part for the {name} derivative, which was not simulated. "
                "Leave it out, or name it in derivatives."
            )
    shape = signals.signal.shape
    parts = [gradient.signal, *(gradient.slopes.get(name, np.zeros(shape)) for name in signals.slopes)]
    arrays = [validation.check_numeric("gradient", part, "iufc") for part in parts]
    for array in arrays:
        if array.shape != shape:
            raise ValueError(f"gradient has shape {array.shape}. Pass one of the signal's shape, {shape}.")
        validation.check_finite("gradient", array)
    return np.stack(arrays)


def simulate_stacked(
    simulator: Simulator, sequence: Sequences, tissues: Tissues, derivative_names: Iterable[str] = ()
) -> Array:
    """Call any simulator, including one that takes only T1, T2 and B1.

    Args:
        simulator: The simulator.
        sequence: A sequence, or a batch of them.
        tissues: The tissues.
        derivative_names: The parameters to differentiate for.

    Returns:
        The signal and then the derivatives in that order, (1 + derivatives, ..., samples).

    Raises:
        OutsideDomain: If the simulator does not take a parameter that the request needs.
    """
    derivative_names = tuple(derivative_names)
    others = {name: tissues[name] for name in tissues.extras}
    derivatives = _choose_derivatives_argument(simulator, tuple(others), derivative_names)
    signals = simulator.simulate(
        sequence, tissues["t1_ms"], tissues["t2_ms"], tissues["b1"], derivatives=derivatives, **others
    )
    if not derivative_names:
        return signals.signal[None]
    return np.stack([signals.signal, *map(signals.slope, derivative_names)])


def is_projecting_simulator(simulator: Simulator) -> TypeGuard[ProjectingSimulator]:
    """Return whether `simulator` has a `simulate_projected` that is equivalent to its `simulate`.

    A subclass that overrides only `simulate` inherits one that would ignore the override.
    """
    for simulator_class in type(simulator).__mro__:
        if "simulate_projected" in vars(simulator_class):
            return True
        if "simulate" in vars(simulator_class):
            break
    return False


def _choose_derivatives_argument(
    simulator: Simulator, extra_names: tuple[str, ...], derivative_names: tuple[str, ...]
) -> Derivatives:
    """Return `derivative_names` as `simulator` takes them, or raise `OutsideDomain` if it lacks one."""
    if not extra_names and derivative_names in ((), RELAXATION_PARAMETERS):
        return bool(derivative_names)
    parameters = inspect.signature(simulator.simulate).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return derivative_names or False
    unsupported_names = [name for name in extra_names if name not in parameters]
    unsupported_names += [name for name in derivative_names if name not in RELAXATION_PARAMETERS]
    if unsupported_names:
        problem = f"{type(simulator).__name__} does not model {unsupported_names[0]}, or its derivative."
        raise OutsideDomain(
            Message(problem, " Use ", select_python_or_cli_text("EPG()", "--simulator epg"), ".")
        )
    return bool(derivative_names)
