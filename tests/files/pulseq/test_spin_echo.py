import pytest
from pulseq_scans import (
    build_delay,
    build_inversion,
    build_spin_echo,
    build_trapezoid,
    compute_misfit,
    simulate_bloch,
)

from epgnet import EPG, Dictionary, read_sequence


def test_spin_echo_has_flips_spacing_and_refocusing_width(read_blocks):
    sequence = read_blocks([*build_inversion(), *build_spin_echo([180, 150, 120], refocusing_width=1.5)])
    assert (sequence.flip_deg.tolist(), set(sequence.tr_ms)) == ([180, 150, 120], {12})
    assert sequence.excitation.flip_deg == 90
    assert sequence.excitation.refocusing_width == pytest.approx(1.5, rel=0.01)
    assert list(sequence.preparations) == [0]


def test_repeated_shots_become_one_train(read_blocks):
    blocks = [
        block
        for line in (-20, 0, 20)
        for block in [*build_spin_echo([180] * 3, line=line), *build_delay(2000)]
    ]
    sequence = read_blocks(blocks)
    assert (len(sequence), sequence.shot_tr_ms, dict(sequence.preparations)) == (3, 2041, {})
    shot = [*build_spin_echo([180] * 3), *build_delay(2000)]
    dummy_shot = [[event for event in block if event.type != "adc"] for block in shot]
    assert read_blocks([*dummy_shot, *shot, *shot]) == sequence
    assert read_blocks([*build_spin_echo([180] * 3), *build_delay(900)] * 2).shot_tr_ms == 941


def test_unequal_crusher_error_names_block_in_later_shot(read_blocks):
    """A shot has 18 blocks, so the second shot's first refocusing pulse is in block 22."""
    blocks = [*build_spin_echo([180] * 3), *build_delay(2000)] * 2
    blocks[25] = [build_trapezoid("z", 1500)]  # the crusher before its second refocusing pulse
    with pytest.raises(ValueError, match="crushers that change from echo to echo at block 22,"):
        read_blocks(blocks)


@pytest.mark.slow
@pytest.mark.parametrize(("gap_ms", "t1_ms", "t2_ms"), [(2050, 4000, 300), (500, 1400, 100)])
def test_repeated_shots_match_bloch_steady_state(copy_sample, gap_ms, t1_ms, t2_ms):
    sequence = read_sequence(copy_sample(f"spin_echo_gap{gap_ms}"))
    expected = simulate_bloch([*build_spin_echo([160] * 8), *build_delay(gap_ms)] * 12, t1_ms, t2_ms)[-8:]
    assert compute_misfit(EPG().simulate(sequence, t1_ms, t2_ms).signal, expected) < 1e-3
    maps = Dictionary.simulate(sequence, EPG(), t1_ms=t1_ms).match(expected, refine=True)
    assert maps.t2_ms == pytest.approx(t2_ms, rel=0.003)
