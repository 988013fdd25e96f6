"""Random parts of an example: tissues, flip angles, timings and preparations.

The numbers here and in `examples` define the training distribution. A change to one of them, or to the order
of the draws, changes every dataset, and needs a new `_CACHE_REVISION` in `generation`.
"""

import math

import numpy as np
from numpy.random import Generator

from epgnet import trains
from epgnet._utils.types import FloatArray
from epgnet.preparation import Preparation
from epgnet.pulse import Pulse
from epgnet.surrogate.domain import Domain, DomainRange

#: The `margin` of most log-uniform draws, so that the ends of a range are trained too.
EDGE_MARGIN = 0.02
#: The least time between an echo and the pulses before and after it.
_ECHO_CLEARANCE_MS = 0.05


def draw_log_uniform(rng: Generator, low: float, high: float, margin: float = 0) -> float:
    """Draw from `low` to `high`, log-uniformly. About the fraction `margin` of the draws is at each end."""
    return low * (high / low) ** float(np.clip(rng.uniform(-margin, 1 + margin), 0, 1))


def draw_relaxation_times(
    rng: Generator, domain: Domain, require_t2_below_t1: bool, margin: float = 0
) -> tuple[float, float]:
    """Draw T1 and T2 in ms from the ranges of `domain`, with the `margin` of `draw_log_uniform`."""
    while True:
        t1_ms = draw_log_uniform(rng, *domain.t1_ms, margin)
        t2_ms = draw_log_uniform(rng, *domain.t2_ms, margin)
        if t2_ms <= t1_ms or not require_t2_below_t1:
            return t1_ms, t2_ms


def draw_bound_pool(rng: Generator, domain: Domain) -> dict[str, float]:
    """Draw a value for each of `domain.pool_parameters`: a uniform fraction, and log-uniform rates."""
    if not (domain.bound_fraction and domain.exchange_per_s and domain.bound_t1_ms):
        return {}
    exchange_per_s = draw_log_uniform(rng, *domain.exchange_per_s, EDGE_MARGIN)
    bound_t1_ms = draw_log_uniform(rng, *domain.bound_t1_ms, EDGE_MARGIN)
    bound_fraction = domain.bound_fraction[1] * np.clip(rng.uniform(-0.03, 1.02), 0, 1)
    return {"bound_fraction": bound_fraction, "exchange_per_s": exchange_per_s, "bound_t1_ms": bound_t1_ms}


def draw_lobes(rng: Generator, pulse_count: int, max_flip_deg: float) -> FloatArray:
    """Draw `pulse_count` flips in lobes of up to `max_flip_deg`. Half of the trains have gaps."""
    lobe_count = int(np.ceil(pulse_count / draw_log_uniform(rng, 60, 400)))
    gap_length = 0
    if rng.random() < 0.5:
        gap_length = min(int(rng.integers(1, 25)), pulse_count // lobe_count // 3)
    peaks_deg = max_flip_deg * rng.uniform(0.25, 1, lobe_count)
    min_flip_deg = max_flip_deg * rng.uniform(0, 0.25)
    return trains.lobes(peaks_deg, pulse_count, min_flip_deg, gap_length)


def _draw_spline(rng: Generator, pulse_count: int, max_flip_deg: float) -> FloatArray:
    knot_spacing = draw_log_uniform(rng, 4, 300)
    floor_deg = max_flip_deg * rng.uniform(0.2, 0.6)
    has_floor = knot_spacing < 15 or rng.random() < 0.3
    knots_deg = rng.uniform(floor_deg if has_floor else 0, max_flip_deg, 2 + int(pulse_count / knot_spacing))
    return trains.spline(knots_deg, pulse_count, max_flip_deg)


def _draw_steps(rng: Generator, pulse_count: int, max_flip_deg: float) -> FloatArray:
    step_count = int(np.ceil(pulse_count / draw_log_uniform(rng, 30, 1000)))
    lowest_deg = -0.1 * max_flip_deg if step_count > 2 else 0  # a negative draw becomes a step of zero flips
    levels_deg = np.maximum(rng.uniform(lowest_deg, max_flip_deg, step_count), 0)
    return trains.piecewise_constant(levels_deg, pulse_count, rng.uniform(0.2, 1, step_count))


def _draw_ramp(rng: Generator, pulse_count: int, max_flip_deg: float) -> FloatArray:
    ramp_deg = np.linspace(max_flip_deg * rng.random() ** 2, max_flip_deg, pulse_count)
    direction = rng.choice([1, 1, -1])
    return ramp_deg[::direction]


def draw_flip_segment(rng: Generator, pulse_count: int, max_flip_deg: float) -> FloatArray:
    """Draw `pulse_count` flips up to `max_flip_deg`: a spline, lobes, steps or a ramp, some with noise."""
    draw_functions = (_draw_spline, draw_lobes, _draw_steps, _draw_ramp)
    draw_flips = draw_functions[rng.choice(len(draw_functions), p=[0.4, 0.25, 0.15, 0.2])]
    flip_deg = draw_flips(rng, pulse_count, max_flip_deg)
    if rng.random() < 0.2:
        noise_deg = max_flip_deg * draw_log_uniform(rng, 0.005, 0.1)
        flip_deg = flip_deg + rng.normal(0, noise_deg, pulse_count)
    return np.clip(flip_deg, 0, max_flip_deg)


def draw_composite_flips(rng: Generator, pulse_count: int, max_flip_deg: float) -> FloatArray:
    """Draw `pulse_count` flips up to `max_flip_deg` in several segments, some followed by zero flips."""
    segments: list[FloatArray] = []
    while sum(map(len, segments)) < pulse_count:
        segment_length = int(draw_log_uniform(rng, 100, 1500))
        segment_max_deg = max_flip_deg * min(1, rng.uniform(0.3, 1.4))
        segments.append(draw_flip_segment(rng, segment_length, segment_max_deg))
        if rng.random() < 0.25:
            segments.append(np.zeros(int(draw_log_uniform(rng, 1, 80))))
    return np.concatenate(segments)[:pulse_count]


def draw_heartbeat_flips(
    rng: Generator, pulse_count: int, pulses_per_beat: int, min_flip_deg: float, max_flip_deg: float
) -> FloatArray:
    """Draw flips that repeat one readout in each heartbeat. Half of the trains scale it from beat to beat.

    Args:
        rng: The random stream.
        pulse_count: The length of the train.
        pulses_per_beat: The length of the readout.
        min_flip_deg: The lowest flip of a readout that is a ramp or a lobe.
        max_flip_deg: The highest flip.
    """
    readouts = (
        np.linspace(min_flip_deg, max_flip_deg, pulses_per_beat),
        trains.lobes([max_flip_deg], pulses_per_beat, min_flip_deg),
        draw_flip_segment(rng, pulses_per_beat, max_flip_deg),
    )
    beat_scales = rng.uniform(rng.choice([0.4, 1]), 1, math.ceil(pulse_count / pulses_per_beat))
    readout_deg = readouts[rng.choice(len(readouts), p=[0.5, 0.25, 0.25])]
    return np.resize(readout_deg, pulse_count) * beat_scales.repeat(pulses_per_beat)[:pulse_count]


def draw_repetition_times(rng: Generator, pulse_count: int, limits_ms: DomainRange) -> FloatArray:
    """Draw `pulse_count` TRs within `limits_ms`: constant, independently random, or smoothly varying."""
    min_tr_ms, max_tr_ms = limits_ms
    center_ms = np.clip(rng.uniform(0.8 * min_tr_ms, 1.02 * max_tr_ms), min_tr_ms, max_tr_ms)
    relative_spread = 0.7 * rng.random() ** 2
    low_ms = max(min_tr_ms, center_ms * (1 - relative_spread))
    high_ms = min(max_tr_ms, center_ms * (1 + relative_spread))
    selector = rng.random()
    if selector < 0.5:
        return np.full(pulse_count, center_ms)
    if selector < 0.75:
        return rng.uniform(low_ms, high_ms, pulse_count)
    knots_ms = rng.uniform(low_ms, high_ms, 2 + int(pulse_count / draw_log_uniform(rng, 20, 200)))
    return np.clip(trains.spline(knots_ms, pulse_count), min_tr_ms, max_tr_ms)


def compute_echo_times(tr_ms: FloatArray | float, fraction: FloatArray | float, pulse: Pulse) -> FloatArray:
    """Return `fraction` times `tr_ms`, limited so that no echo falls within a `pulse`."""
    margin_ms = pulse.duration_ms / 2 + _ECHO_CLEARANCE_MS
    return np.clip(fraction * tr_ms, margin_ms, tr_ms - margin_ms)


def _draw_preparation(rng: Generator, domain: Domain) -> Preparation:
    """Draw an inversion, a T2 preparation, a saturation, a hard pulse of any angle or a spin lock."""
    kind = rng.choice(["inversion", "t2", "saturation", "pulse", "lock"], p=[0.35, 0.35, 0.12, 0.12, 0.06])
    max_delay_ms = 900 if kind in ("inversion", "saturation") else 30
    delay_ms = draw_log_uniform(rng, domain.ti_ms[0], max_delay_ms)
    efficiency = 1 - 0.4 * rng.random() ** 3
    if kind == "inversion":
        return Preparation.inversion(delay_ms, efficiency)
    if kind == "t2":
        return Preparation.t2(rng.uniform(10, 100), delay_ms, efficiency)
    if kind == "saturation":
        return Preparation.saturation(delay_ms)
    if kind == "pulse":
        duration_ms = rng.uniform(1, 12)
        turns = rng.uniform(0, 0.5)
        return Preparation([1000 * turns / duration_ms], duration_ms, delay_ms)
    lock_ms = int(rng.integers(10, 80))
    lock_hz = 1j * rng.uniform(100, 500)
    # Each sample lasts 1 ms, in which 250 Hz rotates by 90 degrees.
    return Preparation([250, *[lock_hz] * lock_ms, -250], lock_ms + 2, delay_ms)


def draw_preparations(rng: Generator, domain: Domain) -> list[Preparation]:
    """Draw the one or two preparations before a pulse, with delays that are valid in `domain`."""
    preparation_count = 2 if rng.random() < 0.15 else 1
    return [_draw_preparation(rng, domain) for _ in range(preparation_count)]
