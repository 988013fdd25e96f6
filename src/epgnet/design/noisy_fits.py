"""The Monte Carlo check of a bound: fit many noisy copies of a signal."""

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler.jit import map_in_parallel
from epgnet._utils import validation
from epgnet._utils.types import ComplexArray, FloatArray
from epgnet.design.bounds import (
    Bounds,
    compute_variance_bounds,
    get_coordinate_scale,
    validate_noise,
    validate_tissues_allowing_nan,
    validate_unknown,
)
from epgnet.epg import EPG
from epgnet.fitting.dictionary import Dictionary
from epgnet.interpolation import Interpolated
from epgnet.parameters import PARAMETERS, RELAXATION_PARAMETERS
from epgnet.request import check_result_size
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Derivatives, OutsideDomain, Simulator, simulate_stacked
from epgnet.tissues import Tissues

#: The grid extends this many bounds to each side of the true value, so that it truncates no likely fit.
_RADIUS_IN_BOUNDS = 10
#: Limits on that radius, in units of `Parameter.step`, for bounds that are nearly zero or infinite.
_MIN_RADIUS_IN_STEPS = 0.05
_MAX_RADIUS_IN_STEPS = 200
#: The approximate size of the grid. It trades time against the quality of refinement's starting points.
_TARGET_ATOM_COUNT = 1000
#: An axis has its two ends and a centre at least, and no more points than it has in a grid of two axes.
_MIN_AXIS_POINT_COUNT = 3
_MAX_AXIS_POINT_COUNT = 32
#: The memory that fitting one tissue is assumed to need, in copies of its noisy signals.
_WORKING_COPY_COUNT = 6


def monte_carlo(
    sequence: Sequence,
    simulator: Simulator,
    t1_ms: ArrayLike,
    t2_ms: ArrayLike,
    noise: float = 0.01,
    b1: ArrayLike = 1.0,
    *,
    unknown: Derivatives = RELAXATION_PARAMETERS,
    repeats: int = 2000,
    seed: int = 0,
    **others: ArrayLike,
) -> Bounds:
    """Measure the standard deviations of the unknowns and PD over fits to noisy signals.

    Each repeat adds complex noise, and is matched and refined as a voxel would be, on a grid that extends
    ten bounds to each side of the tissue. If a network does not cover that grid, `EPG()` is used instead.

    Args:
        sequence: One sequence.
        simulator: Gives the signals and their derivatives.
        t1_ms: The tissues' T1.
        t2_ms: Their T2.
        noise: The standard deviation of each sample's real and imaginary part, for PD = 1.
        b1: Their B1.
        unknown: The names of the parameters that are fitted. All others are taken as known.
        repeats: The number of noisy signals for each tissue. The result has a relative uncertainty of
            `1 / sqrt(2 repeats)`.
        seed: Selects the noise.
        **others: Any other parameters, as in `b0_hz=10`. All of them broadcast together.

    Returns:
        The standard deviations, with the shapes, units, infinities and NaN of `crlb`.

    Raises:
        ValueError: If an argument is invalid, or the noisy signals do not fit in memory.
    """
    validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
    validation.check_type("simulator", simulator, Simulator, "EPG() or Surrogate()")
    noise = validate_noise(noise)
    unknown = validate_unknown(unknown)
    repeats = validation.check_integer("repeats", repeats, 2, 10**6)
    seed = validation.check_integer("seed", seed, 0, 2**32 - 1)
    tissues, valid_indices = validate_tissues_allowing_nan(t1_ms=t1_ms, t2_ms=t2_ms, b1=b1, **others)
    valid_tissues = tissues.flatten().take(valid_indices)
    check_result_size(
        sequence, valid_tissues.size * repeats, remedy="use fewer tissues or repeats", is_real=False
    )
    check_result_size(
        sequence, repeats, output_count=_WORKING_COPY_COUNT, remedy="use fewer repeats", is_real=False
    )
    bounds = noise * np.sqrt(compute_variance_bounds((sequence,), simulator, valid_tissues, unknown)[0])

    def measure_tissue(index: int) -> FloatArray:
        is_unidentifiable = np.isinf(bounds[index])
        if is_unidentifiable.all():
            return bounds[index]
        rng = np.random.default_rng([seed, index])
        noise_samples = rng.normal(0, noise, (repeats, 2 * sequence.n_samples)).view(complex)
        tissue = valid_tissues.take([index])
        grid = _build_local_grid(tissue, dict(zip(unknown, bounds[index, :-1], strict=True)))
        try:
            measured = _fit_noisy_signals(sequence, simulator, tissue, unknown, grid, noise_samples)
        except OutsideDomain:
            measured = _fit_noisy_signals(sequence, EPG(progress=False), tissue, unknown, grid, noise_samples)
        # The deviation of an unidentifiable parameter would show only the width of the grid.
        return np.where(is_unidentifiable, np.inf, measured)

    valid_deviations = list(map_in_parallel(measure_tissue, range(valid_tissues.size)))
    deviations = np.full((tissues.size, len(unknown) + 1), np.nan)
    deviations[valid_indices] = np.reshape(valid_deviations, bounds.shape)
    return Bounds.of(deviations, unknown, tissues)


def _build_local_grid(tissue: Tissues, bounds: dict[str, float]) -> Tissues:
    """Return a flat grid that holds every likely fit to `tissue`, whose unknown coordinates have `bounds`.

    It has no edge near the true values, and does not stop at T2 = T1: either would lower the deviations.
    """
    axes = {"b0_hz": tissue.b0_hz} | dict(tissue)  # matching a balanced train needs an explicit B0
    point_count = round(_TARGET_ATOM_COUNT ** (1 / len(bounds)))
    point_count = min(max(point_count, _MIN_AXIS_POINT_COUNT), _MAX_AXIS_POINT_COUNT)
    for name, bound in bounds.items():
        parameter = PARAMETERS[name]
        center = parameter.to_coordinate(getattr(tissue, name))
        radius = np.clip(
            _RADIUS_IN_BOUNDS * bound,
            _MIN_RADIUS_IN_STEPS * parameter.step,
            _MAX_RADIUS_IN_STEPS * parameter.step,
        )
        coordinate_limits = parameter.to_coordinate([parameter.low, parameter.high])
        low, high = np.clip(center + radius * np.array([-1, 1]), *coordinate_limits)
        values = parameter.from_coordinate(np.linspace(low, high, point_count))
        axes[name] = np.clip(values, parameter.low, parameter.high)
    return Tissues(dict(zip(axes, np.meshgrid(*axes.values()), strict=True))).flatten()


def _fit_noisy_signals(
    sequence: Sequence,
    simulator: Simulator,
    tissue: Tissues,
    unknown: tuple[str, ...],
    grid: Tissues,
    noise_samples: ComplexArray,
) -> FloatArray:
    """Fit the signal of one `tissue` plus each row of `noise_samples`, starting from the atoms of `grid`.

    Returns the standard deviations (unknowns + 1) of the unknowns' coordinates, and then of PD.
    """
    interpolated = (
        simulator if isinstance(simulator, Interpolated) else Interpolated(simulator, progress=False)
    )
    dictionary = Dictionary(sequence, simulate_stacked(interpolated, sequence, grid)[0], **grid)
    images = noise_samples + simulate_stacked(simulator, sequence, tissue)[0]
    maps = dictionary.match(images, refine=interpolated, magnitude=False, insist=True, progress=False)
    estimates = [getattr(maps, name) / get_coordinate_scale(tissue, name) for name in unknown]
    return np.std([*estimates, abs(maps.pd)], axis=1, ddof=1)
