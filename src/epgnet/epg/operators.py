"""The physics of the theory chapter: what relaxation, RF, gradients and diffusion do to magnetisation.

These are pure functions of numbers and lists. The same code runs on floats, on NumPy arrays, on dual
numbers for derivatives, and on the symbols from which the CPU and CUDA kernels are built.

- A *vector* is (Mx, My, Mz), followed by the Mz of the bound pool if there is one.
- An *affine matrix* has one more column than rows. That column multiplies M0, and gives the regrowth.
- A complex number is a pair (real, imaginary).
- An *order* is the states of one dephasing order k: F(k), F(-k), and then Z(k) for each pool. Across a voxel,
  whose spins the spoiler has turned by angles theta, they add F(k) exp(i k theta) + F(-k) exp(-i k theta)
  to Mx + i My, and Z[0] cos(k theta) + Z[1] sin(k theta) to Mz. Order 0 counts F(0) twice, so its Z is 2 Mz.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from epgnet._compiler.dual import Number, get_primal

type ComplexPair = tuple[Number, Number]
type AffineMatrix = list[list[Number]]
type Order = list[ComplexPair]

#: The two rates of a bound pool's relaxation differ by at least this fraction of their sum. Their difference
#: is a divisor. Holding them 2% apart changes a decay by under 1e-4.
_MIN_RATE_GAP = 0.01
#: The terms of the series for the sine, which reach 1e-9 for angles of up to 1.6 rad.
_SINE_TERM_COUNT = 7


class BoundPool(NamedTuple):
    """The bound pool of magnetisation transfer. With it, Mz relaxes at two rates.

    Attributes:
        m0: Its magnetisation at equilibrium.
        absorption_ms: Its line shape, which turns RF power into saturation.
        slow_rate: The lesser rate, per ms.
        fast_rate: The greater one.
        fast_projector: The 2 x 2 matrix that picks the part of (free, bound) that decays at `fast_rate`.
    """

    m0: Number
    absorption_ms: Number
    slow_rate: Number
    fast_rate: Number
    fast_projector: list[list[Number]]

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Number]) -> "BoundPool":
        """Diagonalise the exchange between the pools, for the `parameters` of `epgnet.parameters`."""
        fraction = parameters["bound_fraction"]
        exchange_rate = parameters["exchange_per_s"] / 1000
        to_bound = exchange_rate * fraction
        to_free = exchange_rate * (1 - fraction)
        # d/dt (free, bound) = -[[free_loss, -to_free], [-to_bound, bound_loss]] (free, bound) + regrowth
        free_loss = 1 / parameters["t1_ms"] + to_bound
        bound_loss = 1 / parameters["bound_t1_ms"] + to_free
        discriminant = (free_loss - bound_loss) * (free_loss - bound_loss) + 4 * to_bound * to_free
        min_gap = get_primal(_MIN_RATE_GAP * (free_loss + bound_loss))
        gap = np.sqrt(discriminant + np.maximum(min_gap**2 - get_primal(discriminant), 0))
        slow_rate = (free_loss + bound_loss - gap) / 2
        projector = [
            [(free_loss - slow_rate) / gap, -to_free / gap],
            [-to_bound / gap, (bound_loss - slow_rate) / gap],
        ]
        absorption_ms = parameters["bound_absorption_us"] / 1000
        return cls(fraction / (1 - fraction), absorption_ms, slow_rate, slow_rate + gap, projector)


class TissueRates(NamedTuple):
    """A tissue as the operators need it.

    Attributes:
        r1: 1 / T1, per ms.
        r2: 1 / T2, per ms.
        b1: The factor on the flip angle.
        b0: The off-resonance, in turns per ms.
        diffusion: The diffusion coefficient, in mm^2 / ms.
        bound: The bound pool, if there is one.
    """

    r1: Number
    r2: Number
    b1: Number
    b0: Number
    diffusion: Number
    bound: BoundPool | None = None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Number], has_bound_pool: bool) -> "TissueRates":
        """Convert the `parameters` of `epgnet.parameters`, all of which must be present."""
        return cls(
            r1=1 / parameters["t1_ms"],
            r2=1 / parameters["t2_ms"],
            b1=parameters["b1"],
            b0=parameters["b0_hz"] / 1000,
            diffusion=parameters["diffusion_um2_ms"] / 1e6,
            bound=BoundPool.from_parameters(parameters) if has_bound_pool else None,
        )


class FreeEvolution(NamedTuple):
    """What happens without RF.

    Attributes:
        transverse: The factor on Mx + i My.
        longitudinal: The affine matrix for the Mz of the pools.
    """

    transverse: ComplexPair
    longitudinal: AffineMatrix

    @property
    def matrix(self) -> AffineMatrix:
        """The same, as one affine matrix for vectors."""
        real, imaginary = self.transverse
        zeros = [0] * len(self.longitudinal[0])
        return [
            [real, -imaginary, *zeros],
            [imaginary, real, *zeros],
            *([0, 0, *row] for row in self.longitudinal),
        ]


def multiply_complex(a: ComplexPair, b: ComplexPair) -> ComplexPair:
    """Return the product of two complex numbers."""
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def sum_products(a: Iterable[Number], b: Iterable[Number]) -> Number:
    """Return the dot product of two lists of numbers."""
    return sum(x * y for x, y in zip(a, b, strict=True))


def compose_matrices(second: AffineMatrix, first: AffineMatrix) -> AffineMatrix:
    """Return the affine matrix of `first` followed by `second`."""
    m0_row = [*[0] * (len(first[0]) - 1), 1]
    return [[sum_products(row, column) for column in zip(*first, m0_row, strict=True)] for row in second]


def _sum_sine_series(squared_angle: Number, first_power: int) -> Number:
    """Return sin(angle) / angle if `first_power` is 1, and (1 - cos(angle)) / angle^2 if it is 2."""
    total: Number = 0
    for n in reversed(range(_SINE_TERM_COUNT)):
        total = 1 / math.factorial(2 * n + first_power) - squared_angle * total
    return total


def compute_precession(turns: Number) -> ComplexPair:
    """Return exp(2 pi i `turns`), which turns Mx + i My right-handedly."""
    if isinstance(turns, float) and not turns:
        return 1, 0
    half_angle = math.pi * (turns - np.rint(turns))  # type: ignore[arg-type]
    sin = half_angle * _sum_sine_series(half_angle * half_angle, 1)
    cos = 1 - half_angle * half_angle * _sum_sine_series(half_angle * half_angle, 2)
    return 1 - 2 * sin * sin, 2 * sin * cos


def get_equilibrium(rates: TissueRates) -> list[Number]:
    """Return the Mz of each pool at rest."""
    return [1, rates.bound.m0] if rates.bound else [1]


def relax(rates: TissueRates, time_ms: Number) -> FreeEvolution:
    """Return the effect of `time_ms` without RF: Mx + i My decays and precesses, and Mz regrows."""
    if bound := rates.bound:
        slow = np.exp(bound.slow_rate * -time_ms)
        fast = np.exp(bound.fast_rate * -time_ms)
        e1 = [[slow * (i == j) + (fast - slow) * bound.fast_projector[i][j] for j in (0, 1)] for i in (0, 1)]
    else:
        e1 = [[np.exp(rates.r1 * -time_ms)]]
    e2 = np.exp(rates.r2 * -time_ms)
    equilibrium = get_equilibrium(rates)
    longitudinal = [
        [*row, m0 - sum_products(row, equilibrium)] for row, m0 in zip(e1, equilibrium, strict=True)
    ]
    return FreeEvolution(multiply_complex((e2, 0), compute_precession(rates.b0 * time_ms)), longitudinal)


def build_rotation_matrix(
    rates: TissueRates, x: Number, y: Number, z: Number, rf_energy: Number
) -> AffineMatrix:
    """Return the rotation about the vector (`x`, `y`, `z`) by its length, of up to 1.6 rad.

    This is Rodrigues' formula. The bound pool does not turn. It is saturated by `rf_energy`, the integral
    of the squared RF in rad^2 / ms.
    """
    squared_angle = x * x + y * y + z * z
    a = _sum_sine_series(squared_angle, 1)
    b = _sum_sine_series(squared_angle, 2)
    rotation: AffineMatrix = [
        [1 - b * (y * y + z * z), b * x * y - a * z, b * x * z + a * y, 0],
        [b * x * y + a * z, 1 - b * (x * x + z * z), b * y * z - a * x, 0],
        [b * x * z - a * y, b * y * z + a * x, 1 - b * (x * x + y * y), 0],
    ]
    if not rates.bound:
        return rotation
    saturation = np.exp(-math.pi * rates.bound.absorption_ms * rf_energy)
    return [*([*row, 0] for row in rotation), [0, 0, 0, saturation, 0]]


def apply_ideal_preparation(rates: TissueRates, gain: float, echo_ms: float) -> FreeEvolution:
    """Return the evolution that scales Mz by `gain` and the T2 decay over `echo_ms`, and zeroes the rest."""
    factor = gain * np.exp(rates.r2 * -echo_ms)
    return FreeEvolution((0, 0), [[factor, 0, 0], [0, 0, 0]] if rates.bound else [[factor, 0]])


def mix(matrix: AffineMatrix, order: Order, m0: Number = 0) -> Order:
    """Return `order` after every spin has had the same `matrix`. Only order 0 has an `m0`.

    The cos(k theta) and the sin(k theta) part of the magnetisation are real vectors, and the matrix acts on
    each alone. That takes half the arithmetic of the usual complex 3 x 3 matrix.
    """
    plus, minus, *pools = order
    cos_part = [plus[0] + minus[0], plus[1] + minus[1], *(z[0] for z in pools), 2 * m0]
    sin_part = [minus[1] - plus[1], plus[0] - minus[0], *(z[1] for z in pools), 0]
    halved = [[0.5 * entry for entry in row] for row in matrix[:2]] + matrix[2:]  # as F = (cos -+ i sin) / 2
    mixed = [(sum_products(row, cos_part), sum_products(row, sin_part)) for row in halved]
    (x_cos, x_sin), (y_cos, y_sin), *pools = mixed
    return [(x_cos + y_sin, y_cos - x_sin), (x_cos - y_sin, y_cos + x_sin), *pools]


def dephase(f0_index: int, state_size: int) -> int:
    """Apply a spoiler, which turns every F(k) into F(k + 1) and leaves Z, and return the new index of F(0).

    The F states lie side by side in the order of k, `state_size` floats each. So no state has to move: what
    was F(-1) is from now on called F(0).
    """
    return f0_index - state_size


def apply_diffusion(rates: TissueRates, order: Order, b_value: Number) -> Order:
    """Return `order` after diffusion. `b_value` is its squared wave number times the time, in ms / mm^2."""
    attenuation = np.exp(rates.diffusion * -b_value)
    return [(state[0] * attenuation, state[1] * attenuation) for state in order]


def read_signal(state: ComplexPair, gain: ComplexPair) -> ComplexPair:
    """Return the signal i F `gain` of a transverse `state` F, in the frame of the RF phase."""
    return multiply_complex(multiply_complex((0, 1), gain), state)
