"""Solve the Bloch equation through a waveform, in float64, for pulses and for preparations.

The waveform is cut into short steps. Each relaxes for half of its time, rotates, and relaxes again.
"""

import math
from functools import lru_cache

import numpy as np

from epgnet._compiler.dual import Dual, Number, get_primal
from epgnet._utils.types import Array, FloatArray
from epgnet.epg import operators
from epgnet.epg.kernels.config import BOUND_RATE_COUNT, RATE_COUNT, KernelConfig
from epgnet.epg.kernels.waveform import apply_steps
from epgnet.epg.operators import AffineMatrix, FreeEvolution, TissueRates
from epgnet.preparation import Preparation

#: The most that one step holds of RF rotation and of precession, in radians, and of decay, in the exponent.
#: Relaxation and rotation do not commute, and the error of splitting them grows with the square of each.
_MAX_STEP_RF = 0.15
_MAX_STEP_PRECESSION = 0.5
_MAX_STEP_DECAY = 0.016
#: Saturation commutes with the rotation, so it counts less than the other decays.
_SATURATION_WEIGHT = 1 / 8
#: Step counts are this number times a power of the ratio, so that most calls share their steps.
_MIN_STEP_COUNT = 128
_STEP_COUNT_RATIO = 1.2


class Waveform:
    """RF samples. It is hashed by identity, so that its steps can be cached.

    Attributes:
        angles_rad: For each sample, the complex angle by which it turns spins at a B1 of one.
        duration_ms: The length of all samples together.
        peak_rad: The angle that the largest sample would give over the whole duration.
    """

    def __init__(self, angles_rad: Array, duration_ms: float) -> None:
        self.angles_rad = angles_rad
        self.duration_ms = duration_ms
        self.peak_rad = np.abs(angles_rad).max() * angles_rad.size


@lru_cache(maxsize=64)
def build_steps(waveform: Waveform, min_step_count: int) -> FloatArray:
    """Split or merge the samples into at least `min_step_count` steps, as `kernels/waveform.py` reads them.

    Rotations about different axes do not commute, so merged samples are not just their sum. The Magnus
    expansion corrects for that: by the RF's first moment in time, and by how its axis twists.
    """
    angles = waveform.angles_rad
    split_count = math.ceil(min_step_count / angles.size)
    merge_count = max(angles.size // min_step_count, 1)
    sample_count = angles.size * split_count
    samples = np.repeat(angles / split_count, split_count)
    rf = np.pad(samples, (0, -sample_count % merge_count)).reshape(-1, merge_count)
    samples_per_step = np.minimum(merge_count, sample_count - merge_count * np.arange(len(rf)))
    area = rf.sum(axis=1)
    moment = (rf * (samples_per_step[:, None] / 2 - np.arange(0.5, merge_count))).sum(axis=1) / sample_count
    twist = (rf.conj() * rf.cumsum(axis=1)).imag.sum(axis=1) / 2
    samples_per_ms = sample_count / waveform.duration_ms if waveform.duration_ms else 0
    energy = (np.abs(rf) ** 2).sum(axis=1) * samples_per_ms
    columns = [samples_per_step / sample_count, area.real, area.imag, moment.real, moment.imag, twist, energy]
    return np.stack(columns, axis=1)


def _count_steps(waveform: Waveform, rates: TissueRates, precession_rad: Number) -> int:
    """Return the number of steps that keeps every spin within the limits for one step."""
    duration_ms = waveform.duration_ms
    rf_rad = waveform.peak_rad * np.max(get_primal(rates.b1))
    decay = duration_ms * max(np.max(get_primal(rate)) for rate in (rates.r1, rates.r2))
    if rates.bound:
        saturation = math.pi * np.max(get_primal(rates.bound.absorption_ms)) * rf_rad**2 / duration_ms
        decay += duration_ms * np.max(get_primal(rates.bound.fast_rate)) + _SATURATION_WEIGHT * saturation
    max_precession_rad = np.abs(get_primal(precession_rad)).max()
    step_count = max(
        _MIN_STEP_COUNT,
        rf_rad / _MAX_STEP_RF,
        max_precession_rad / _MAX_STEP_PRECESSION,
        decay / _MAX_STEP_DECAY,
    )
    exponent = math.ceil(math.log(step_count / _MIN_STEP_COUNT, _STEP_COUNT_RATIO))
    return round(_MIN_STEP_COUNT * _STEP_COUNT_RATIO**exponent)


def solve_waveform(
    waveform: Waveform, rates: TissueRates, gradient_rad: Number = 0, is_spoiled_before: bool = False
) -> AffineMatrix:
    """Return the affine matrix of a waveform. Every number may be an array, or dual.

    Args:
        waveform: The RF.
        rates: The tissues.
        gradient_rad: The angle by which a gradient turns the spins meanwhile.
        is_spoiled_before: Whether Mx and My start at zero. The matrix then lacks their two columns.
    """
    numbers = (*rates[:RATE_COUNT], *(rates.bound or ())[:BOUND_RATE_COUNT])
    tangent_count = max(len(number.tangents) if isinstance(number, Dual) else 0 for number in numbers)
    config = KernelConfig(
        tangent_count, has_b1_tangent=tangent_count > 0, has_bound_pool=rates.bound is not None
    )
    precession_rad = gradient_rad + 2 * math.pi * waveform.duration_ms * rates.b0
    steps = build_steps(waveform, _count_steps(waveform, rates, precession_rad))
    column_count = config.pool_count + (1 if is_spoiled_before else 3)
    return apply_steps(config, steps, waveform.duration_ms, rates, precession_rad, column_count)


def solve_preparation(preparation: Preparation, rates: TissueRates) -> FreeEvolution:
    """Return what `preparation` does to the tissues `rates`, without its delay."""
    if preparation.kind != "waveform":
        return operators.apply_ideal_preparation(rates, preparation.gain, preparation.duration_ms)
    matrix = solve_waveform(_convert_to_waveform(preparation), rates, is_spoiled_before=True)
    return FreeEvolution((0, 0), matrix[2:])


@lru_cache(maxsize=64)
def _convert_to_waveform(preparation: Preparation) -> Waveform:
    rf_hz = np.asarray(preparation.rf_hz)
    return Waveform(2 * np.pi * rf_hz * preparation.duration_ms / 1000 / rf_hz.size, preparation.duration_ms)
