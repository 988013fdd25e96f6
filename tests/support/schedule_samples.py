"""Sequences that the tests of schedule files share."""

import numpy as np

from epgnet import Preparation, Pulse, Sequence

BASIC_SEQUENCE = Sequence([10.5, 20, 35.25], [12, 12.5, 1500], 3, pulse="gaussian")
REQUIRED_KEYWORDS = {"pulse": "gaussian", "ti_ms": "none"}
CUSTOM_PULSE = Pulse(np.hanning(40) * np.exp(1j * np.linspace(0, 1, 40)) * 1e-5, 1.5, 2.5)
NON_DEFAULT_SEQUENCE = Sequence(
    [180, 0.5, -30.123456], [12, 1500, 12.5], 3, {0: 20, 2: 100}, [0, 3, 117], 0.95, CUSTOM_PULSE, [0, 1, 1]
)
WAVEFORM_PREPARATION = Preparation(500 * np.hanning(60) * np.exp(5j * np.linspace(-1, 1, 60) ** 2), 8, 12.5)
PREPARATIONS = [
    WAVEFORM_PREPARATION,
    WAVEFORM_PREPARATION.replace(delay_ms=30),
    Preparation([250], 1, 5),
    Preparation.t2(40, 1e-5 + 7, 0.9),
    Preparation.saturation(500),
    Preparation.inversion(21, 0.8),
    Preparation.inversion(100),
]
PREPARED_SEQUENCE = NON_DEFAULT_SEQUENCE.replace(
    preparations={0: PREPARATIONS[:2], 1: PREPARATIONS[3], 2: PREPARATIONS[-1]}, spoiler_cycles_per_slice=-4
)
