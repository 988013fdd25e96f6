"""The families of random sequences and tissues for training and testing."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from epgnet import trains
from epgnet._utils.types import FloatArray
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence
from epgnet.surrogate.data.distributions import (
    EDGE_MARGIN,
    compute_echo_times,
    draw_composite_flips,
    draw_flip_segment,
    draw_heartbeat_flips,
    draw_lobes,
    draw_log_uniform,
    draw_preparations,
    draw_relaxation_times,
    draw_repetition_times,
)
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.events import compute_total_duration_ms

#: The probability of each family, by the domain of the set. The order is part of the random stream.
_FAMILY_PROBABILITIES = {
    "wide": {
        **dict.fromkeys(trains.PAPER_FAMILIES, 0.06),
        "lobes": 0.14,
        "composite": 0.18,
        "low_flip": 0.08,
        "segmented": 0.18,
        "repeated": 0.12,
    },
    "prepared": {
        "heartbeats": 0.4,
        "cardiac": 0.25,
        "segmented": 0.15,
        **dict.fromkeys(("inversions", "repeated", "lobes", "composite"), 0.05),
    },
    "transfer": {
        **dict.fromkeys(trains.PAPER_FAMILIES, 0.08),
        "lobes": 0.2,
        "composite": 0.15,
        "heartbeats": 0.1,
        "segmented": 0.05,
        "repeated": 0.1,
    },
}
#: In the wide set, one example in this many is of the family "inversions", whatever the probabilities.
_INVERSIONS_FAMILY_PERIOD = 16
FAMILIES = (*_FAMILY_PROBABILITIES["wide"], "inversions", "cardiac", "heartbeats")


class Example(NamedTuple):
    """One sequence with one tissue."""

    sequence: Sequence
    t1_ms: float
    t2_ms: float


class _TrainPattern(NamedTuple):
    """The flips, the pause after each pulse, and the inversion times by the index of the next pulse."""

    flip_deg: FloatArray
    pause_ms: FloatArray
    ti_ms: dict[int, float]


def select_family(rng: Generator, domain_name: str, index: int) -> str:
    """Select the family of an example.

    Args:
        rng: The example's random stream.
        domain_name: The `domain` argument of `generate`.
        index: The example's index in its set.

    Returns:
        One of `FAMILIES`.
    """
    if domain_name == "cardiac":
        return "cardiac"
    if domain_name == "paper":
        return trains.PAPER_FAMILIES[index % len(trains.PAPER_FAMILIES)]
    if domain_name == "wide" and (index + 1) % _INVERSIONS_FAMILY_PERIOD == 0:
        return "inversions"
    probabilities = _FAMILY_PROBABILITIES[domain_name]
    return str(rng.choice(list(probabilities), p=list(probabilities.values())))


def draw_example(rng: Generator, family: str, pulse_count: int, pulse: Pulse) -> Example:
    """Draw a sequence and a tissue.

    Args:
        rng: The example's random stream.
        family: One of `FAMILIES`.
        pulse_count: The length of the train.
        pulse: Its RF pulse.
    """
    if family in trains.PAPER_FAMILIES:
        return _draw_paper_example(rng, family, pulse_count, pulse)
    if family == "heartbeats":
        return _draw_heartbeats_example(rng, pulse_count, pulse)
    if family == "cardiac":
        return _draw_cardiac_example(rng, pulse_count, pulse)
    return _draw_wide_example(rng, family, pulse_count, pulse)


def replace_inversions(rng: Generator, sequence: Sequence, family: str, domain: Domain) -> Sequence:
    """Replace about half of the inversions by random preparations, in the families that extend the paper's.

    Args:
        rng: The example's random stream.
        sequence: A sequence from `draw_example`.
        family: Its family. The paper's and the cardiac ones are returned unchanged.
        domain: The domain in which the preparations must lie.
    """
    if family in (*trains.PAPER_FAMILIES, "cardiac", "heartbeats"):
        return sequence
    replacements = {index: draw_preparations(rng, domain) for index in sequence.ti_ms if rng.random() < 0.5}
    return sequence.replace(preparations={**sequence.preparations, **replacements})


def _draw_paper_example(rng: Generator, family: str, pulse_count: int, pulse: Pulse) -> Example:
    """Draw one of the paper's trains. Half have a constant timing, and half start with an inversion."""
    domain = Domain.from_name("paper", pulse)
    timing_size = pulse_count if rng.random() < 0.5 else None
    tr_ms = rng.uniform(*domain.tr_ms, timing_size)
    flip_deg = trains.random_train(family, pulse_count, domain.flip_deg[1], rng)
    te_ms = compute_echo_times(tr_ms, rng.uniform(0.3, 0.7, timing_size), pulse)
    ti_ms = domain.ti_ms[0] if rng.random() < 0.5 else None
    sequence = Sequence(flip_deg, tr_ms, te_ms, ti_ms=ti_ms, pulse=pulse)
    return Example(sequence, *draw_relaxation_times(rng, domain, require_t2_below_t1=True))


def _draw_wide_example(rng: Generator, family: str, pulse_count: int, pulse: Pulse) -> Example:
    """Draw an example of a family that extends the paper's domain to the wide one."""
    domain = Domain.from_name("wide", pulse)
    max_flip_deg = min(rng.uniform(35, 130), domain.flip_deg[1])
    if family == "low_flip":
        max_flip_deg = draw_log_uniform(rng, 2, 40)
    elif family == "segmented" and rng.random() < 0.7:
        max_flip_deg = draw_log_uniform(rng, 8, 40)
    tr_ms = draw_repetition_times(rng, pulse_count, domain.tr_ms)
    initial_ti_ms = {}
    if rng.random() < 0.75:  # the shorter of two draws favours a short inversion time
        initial_ti_ms[0] = min(_draw_inversion_time(rng, domain), _draw_inversion_time(rng, domain))

    if family == "segmented":
        pattern = _draw_segmented_pattern(rng, pulse_count, max_flip_deg, initial_ti_ms, domain)
    elif family == "repeated":
        pattern = _draw_repeated_pattern(rng, pulse_count, max_flip_deg, initial_ti_ms, domain)
    elif family == "inversions":
        pattern = _draw_inversions_pattern(rng, pulse_count, max_flip_deg, initial_ti_ms, domain)
    else:
        draw_flips = draw_lobes if family == "lobes" else draw_composite_flips
        pattern = _draw_interruptions(rng, draw_flips(rng, pulse_count, max_flip_deg), initial_ti_ms, domain)

    te_ms = compute_echo_times(tr_ms, rng.uniform(0.05, 0.7), pulse)
    efficiency = 1 if rng.random() < 0.4 else rng.uniform(*domain.inversion_efficiency)
    sequence = Sequence(
        pattern.flip_deg,
        tr_ms + np.clip(pattern.pause_ms, 0, domain.pause_ms),
        te_ms,
        pattern.ti_ms,
        inversion_efficiency=efficiency,
        pulse=pulse,
    )
    require_t2_below_t1 = rng.random() < 0.5
    return Example(sequence, *draw_relaxation_times(rng, domain, require_t2_below_t1, EDGE_MARGIN))


def _draw_inversion_time(rng: Generator, domain: Domain) -> float:
    return draw_log_uniform(rng, *domain.ti_ms, margin=0.03)


def _draw_segmented_pattern(
    rng: Generator, pulse_count: int, max_flip_deg: float, initial_ti_ms: dict[int, float], domain: Domain
) -> _TrainPattern:
    """Draw equally long segments with a pause after each, some of which start with an inversion."""
    segment_length = int(draw_log_uniform(rng, 10, 250, EDGE_MARGIN))
    periodic_deg = np.resize(draw_flip_segment(rng, segment_length, max_flip_deg), pulse_count)
    scales = rng.uniform(0.4, 1, pulse_count // segment_length + 1)[np.arange(pulse_count) // segment_length]
    candidates = (periodic_deg, periodic_deg * scales, draw_composite_flips(rng, pulse_count, max_flip_deg))
    flip_deg = candidates[rng.integers(len(candidates))]
    median_pause_ms = draw_log_uniform(rng, 100, 2000)
    log_pause_deviation = rng.random() ** 2
    inversion_probability = rng.uniform(0, 0.6)
    pause_ms = np.zeros(pulse_count)
    ti_ms = dict(initial_ti_ms)
    for start in range(segment_length, pulse_count, segment_length):
        pause_ms[start - 1] = median_pause_ms * np.exp(log_pause_deviation * rng.normal())
        if rng.random() < inversion_probability:
            ti_ms[start] = _draw_inversion_time(rng, domain)
    return _TrainPattern(flip_deg, pause_ms, ti_ms)


def _draw_repeated_pattern(
    rng: Generator, pulse_count: int, max_flip_deg: float, initial_ti_ms: dict[int, float], domain: Domain
) -> _TrainPattern:
    """Draw one train that is repeated after a pause, with its initial inversion if it has one."""
    period = int(draw_log_uniform(rng, 150, 800))
    draw_flips = draw_lobes if rng.integers(2) else draw_composite_flips
    flip_deg = np.resize(draw_flips(rng, period, max_flip_deg), pulse_count)
    pause_ms = np.zeros(pulse_count)
    pause_ms[period - 1 :: period] = min(rng.uniform(-0.1, 1.05), 1) * domain.pause_ms
    ti_ms = dict.fromkeys(range(0, pulse_count, period), initial_ti_ms[0]) if initial_ti_ms else {}
    return _TrainPattern(flip_deg, pause_ms, ti_ms)


def _draw_inversions_pattern(
    rng: Generator, pulse_count: int, max_flip_deg: float, initial_ti_ms: dict[int, float], domain: Domain
) -> _TrainPattern:
    """Draw a train without pauses that has an inversion every 30 to 300 pulses."""
    flip_deg = draw_composite_flips(rng, pulse_count, max_flip_deg)
    mean_spacing = draw_log_uniform(rng, 30, 300)
    indices = np.cumsum(rng.uniform(0.7, 1.3, pulse_count // 20) * mean_spacing).astype(int)
    flip_deg = flip_deg * rng.uniform(0.3, 1)
    max_ti_ms = _draw_inversion_time(rng, domain)
    ti_ms = dict(initial_ti_ms)
    for index in indices[indices < pulse_count]:
        ti_ms[index] = min(max_ti_ms, _draw_inversion_time(rng, domain))
    return _TrainPattern(flip_deg, np.zeros(pulse_count), ti_ms)


def _draw_interruptions(
    rng: Generator, flip_deg: FloatArray, initial_ti_ms: dict[int, float], domain: Domain
) -> _TrainPattern:
    """Add a few inversions and pauses at random indices to a quarter of the trains."""
    pulse_count = len(flip_deg)
    pause_ms = np.zeros(pulse_count)
    ti_ms = dict(initial_ti_ms)
    if rng.random() < 0.25:
        for index in rng.integers(pulse_count, size=1 + rng.poisson(pulse_count / 500)):
            if rng.random() < 0.7:
                ti_ms[index] = _draw_inversion_time(rng, domain)
            if rng.random() < 0.4:
                pause_ms[index - 1] = draw_log_uniform(rng, 10, domain.pause_ms)
    return _TrainPattern(flip_deg, pause_ms, ti_ms)


def _draw_cardiac_example(rng: Generator, pulse_count: int, pulse: Pulse) -> Example:
    """Draw short readouts of low flips, one in each heartbeat, some of them after an inversion."""
    domain = Domain.from_name("wide", pulse)
    pulses_per_beat = int(draw_log_uniform(rng, 20, 90))
    beat_count = math.ceil(pulse_count / pulses_per_beat)
    max_flip_deg = rng.uniform(10, 35)
    min_flip_deg = max_flip_deg * rng.uniform(0.05, 0.6)
    flip_deg = draw_heartbeat_flips(rng, pulse_count, pulses_per_beat, min_flip_deg, max_flip_deg)
    tr_ms = np.full(pulse_count, domain.tr_ms[0] * rng.uniform(1, 2.5)).clip(*domain.tr_ms)
    te_ms = compute_echo_times(tr_ms, rng.uniform(0.1, 0.5), pulse)
    pause_ms = draw_log_uniform(rng, 250, 1500) * rng.uniform(0.85, 1.15, beat_count)
    tr_ms[pulses_per_beat - 1 :: pulses_per_beat] += pause_ms[: pulse_count // pulses_per_beat]
    inversion_probabilities = np.where(np.arange(beat_count) == 0, 0.85, 0.3)
    inverted_beats = np.flatnonzero(rng.random(beat_count) < inversion_probabilities)
    ti_ms = {pulses_per_beat * int(beat): draw_log_uniform(rng, *domain.ti_ms) for beat in inverted_beats}
    efficiency = min(rng.uniform(domain.inversion_efficiency[0], 1.05), 1)
    # A long T2 carries echoes across a pause. That is hard to learn, so the longest of several is taken.
    tissues = [
        draw_relaxation_times(rng, domain, require_t2_below_t1=True, margin=EDGE_MARGIN)
        for _ in range(rng.integers(1, 5))
    ]
    sequence = Sequence(flip_deg, tr_ms, te_ms, ti_ms, inversion_efficiency=efficiency, pulse=pulse)
    return Example(sequence, *max(tissues, key=lambda tissue: tissue[1]))


def _draw_heartbeats_example(rng: Generator, pulse_count: int, pulse: Pulse) -> Example:
    """Draw one readout in each beat of an irregular heart, most of them after a preparation."""
    domain = Domain.from_name("prepared", pulse)
    pulses_per_beat = int(draw_log_uniform(rng, 12, 100))
    max_flip_deg = draw_log_uniform(rng, 8, 50)
    min_flip_deg = max_flip_deg * rng.uniform(0.05, 0.8)
    flip_deg = draw_heartbeat_flips(rng, pulse_count, pulses_per_beat, min_flip_deg, max_flip_deg)
    if rng.random() < 0.15:
        flip_deg = draw_composite_flips(rng, pulse_count, max_flip_deg)
    tr_ms = np.full(pulse_count, domain.tr_ms[0] * draw_log_uniform(rng, 1, 4)).clip(*domain.tr_ms)
    te_ms = compute_echo_times(tr_ms, rng.uniform(0.1, 0.5), pulse)
    beat_starts = range(0, pulse_count, pulses_per_beat)
    intervals_ms = _draw_beat_intervals(rng, len(beat_starts))
    preparation_probability = rng.uniform(0.4, 1)
    preparations = {}
    for start, interval_ms in zip(beat_starts, intervals_ms, strict=True):
        preparations[start] = draw_preparations(rng, domain) if rng.random() < preparation_probability else []
        if start > 0:
            active_ms = pulses_per_beat * tr_ms[start] + compute_total_duration_ms(preparations[start])
            tr_ms[start - 1] += np.clip(interval_ms - active_ms, 0, domain.pause_ms)
    sequence = Sequence(flip_deg, tr_ms, te_ms, pulse=pulse, preparations=preparations)
    require_t2_below_t1 = rng.random() < 0.9
    return Example(sequence, *draw_relaxation_times(rng, domain, require_t2_below_t1, EDGE_MARGIN))


def _draw_beat_intervals(rng: Generator, beat_count: int) -> FloatArray:
    """Draw the time in ms between heartbeats. A missed trigger doubles it."""
    is_missed = rng.random(beat_count) < 0.05
    median_ms = rng.uniform(500, 1400)
    log_deviation = rng.uniform(0, 0.25)
    return median_ms * np.exp(log_deviation * rng.normal(size=beat_count)) * (1 + is_missed)
