"""The steady state of repeated spin-echo shots."""

import numpy as np
import pytest

from epgnet import EPG, Sequence


@pytest.mark.parametrize("t1_ms", [300, 1000, 5000])
def test_shot_tr_gives_the_closed_form_of_a_repeated_spin_echo(t1_ms):
    """After a perfect refocusing pulse, Mz recovers from the inverse of what grew in half an echo time."""
    expected = (1 - 2 * np.exp(-(500 - 10) / t1_ms) + np.exp(-500 / t1_ms)) * np.exp(-20 / 80)
    sequence = Sequence.spin_echo([180], 20, pulse="ideal", shot_tr_ms=500)
    assert EPG().simulate(sequence, t1_ms, 80).signal[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Sequence.spin_echo([180] * 8, 10, pulse="sinc", shot_tr_ms=80), "Use at least 81 ms"),
        (lambda: Sequence.spin_echo([180] * 8, 10, pulse="sinc", shot_tr_ms=2), "seconds"),
        (lambda: Sequence([30], 10, 3, pulse="sinc", shot_tr_ms=900), "is for spin echoes"),
        (
            lambda: EPG().simulate(Sequence.spin_echo([180], 10, pulse="sinc", shot_tr_ms=900), 1e9, 80),
            "steady state",
        ),
    ],
)
def test_invalid_shot_tr_raises_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build()
