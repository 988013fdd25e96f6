"""Draw requests that are hard for a network: within its ranges, but unlike what it was trained on."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from epgnet import Preparation, Pulse, Sequence
from epgnet._utils.types import FloatArray


def draw_log_uniform(rng: Generator, low: ArrayLike, high: ArrayLike, size: int | None = None) -> Any:
    """Draw a value, or `size` of them, whose logarithm is uniform."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_waveform(rng: Generator, pulse_count: int) -> FloatArray:
    """Draw a periodic, chirped, random or sparse pattern between -1 and 1."""
    indices = np.arange(pulse_count)
    period = draw_log_uniform(rng, 2, 150)
    cycles = indices / period + rng.random()
    random_walk = np.cumsum(rng.normal(size=pulse_count)) / np.sqrt(period)
    patterns = (
        np.sin(2 * np.pi * cycles),
        np.sign(np.sin(2 * np.pi * cycles)),
        2 * (cycles % 1) - 1,
        np.sin(np.pi * indices**2 / pulse_count / period),
        (np.sin(2 * np.pi * cycles) + np.sin(2 * np.pi * cycles / 1.618)) / 2,
        np.sin(random_walk),
        rng.uniform(-1, 1, pulse_count),
        (rng.random(pulse_count) < 1 / period) * rng.choice([-1, 1]),
    )
    return patterns[rng.integers(len(patterns))]


def draw_sequence(rng: Generator, pulse: Pulse, is_prepared: bool = False) -> Sequence:
    """Draw ripples, steps and noise in the flips or TRs, with pauses, inversions and unsampled pulses."""
    pulse_count = int(
        draw_log_uniform(rng, 8, 100) if rng.random() < 0.15 else draw_log_uniform(rng, 100, 700)
    )
    envelope = 1 + rng.random() * np.sin(
        2 * np.pi * (np.arange(pulse_count) / draw_log_uniform(rng, 80, 900) + rng.random())
    )
    flips = draw_log_uniform(rng, 4, 70) * envelope
    flips *= 1 + draw_log_uniform(rng, 0.01, 1) * draw_waveform(rng, pulse_count)
    tr_ms = draw_log_uniform(rng, 4, 20) * (
        1 + (rng.random() < 0.4) * rng.uniform(0, 0.5) * draw_waveform(rng, pulse_count)
    )
    tr_ms = tr_ms.clip(4, 25)
    preparations = {0: Preparation.inversion(draw_log_uniform(rng, 8, 400))} if rng.random() < 0.7 else {}
    if is_prepared or rng.random() < 0.3:
        pause_count = 1 + rng.integers(1 + pulse_count // 25)
        for index in rng.choice(np.arange(1, pulse_count), pause_count, replace=False):
            tr_ms[index - 1] += draw_log_uniform(rng, 20, 3000) * (rng.random() < 0.6)
            delay_ms = draw_log_uniform(rng, 8, 400)
            choices = [[], Preparation.inversion(delay_ms, rng.uniform(0.85, 1))]
            if is_prepared:
                field = rng.normal(0, 60, 6) + 1j * rng.normal(0, 60, 6)
                choices += [
                    Preparation.t2(draw_log_uniform(rng, 5, 200), delay_ms),
                    Preparation(field, 8, delay_ms),
                ]
            preparations[int(index)] = choices[rng.integers(len(choices))]
    sampled = np.arange(pulse_count)[::-1] % rng.integers(2, 6) == 0 if rng.random() < 0.15 else None
    te_ms = rng.uniform(1.1, tr_ms.min() - 1.1)
    return Sequence(flips.clip(0, 100), tr_ms, te_ms, pulse=pulse, sampled=sampled, preparations=preparations)


def draw_tissues(rng: Generator, count: int, has_bound_pool: bool = False) -> dict[str, ArrayLike]:
    """Draw tissues from a range of T2 of any width, which half the time ends at the domain's longest T2."""
    max_t2_ms = 2000 if rng.random() < 0.5 else draw_log_uniform(rng, 30, 2000)
    t2_ms = draw_log_uniform(rng, max(10, max_t2_ms / draw_log_uniform(rng, 2, 400)), max_t2_ms, count)
    t1_ms = draw_log_uniform(rng, np.maximum(t2_ms, 100) if rng.random() < 0.8 else 100, 5000, count)
    b1 = rng.uniform(0.6, 1.2, count if rng.random() < 0.4 else None)
    tissues = {"t1_ms": t1_ms, "t2_ms": t2_ms, "b1": b1}
    if has_bound_pool:
        tissues["bound_fraction"] = rng.uniform(0, 0.25, count)
        tissues["exchange_per_s"] = rng.uniform(10, 60, count)
        tissues["bound_t1_ms"] = rng.uniform(300, 1500, count)
    return tissues
