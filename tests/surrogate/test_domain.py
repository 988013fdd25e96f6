import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epgnet import Preparation, Pulse, Surrogate, trains
from epgnet._utils.messages import format_for_command
from epgnet.simulator import OutsideDomain
from epgnet.surrogate.data.examples import draw_example


@given(family=st.sampled_from(trains.PAPER_FAMILIES), seed=st.integers(0, 10**6))
def test_domain_contains_the_papers_examples(family, seed):
    example = draw_example(np.random.default_rng(seed), family, 1120, Pulse.gaussian())
    assert np.isfinite(Surrogate().unchecked().simulate(*example).signal).all()


@pytest.mark.parametrize(
    ("change", "tissue", "message"),
    [
        ({}, (6000, 80), "t1_ms = 6000"),
        ({}, (900, 5), "t2_ms = 5"),
        ({}, (900, 80, 2.5), r"b1 \(2.5\) x flip_deg"),
        ({"flip_deg": -5}, (900, 80), "flip_deg"),
        ({"tr_ms": 3.8}, (900, 80), "tr_ms"),
        ({"tr_ms": 40}, (900, 80), "median of tr_ms = 40"),
        ({"tr_ms": np.where(np.arange(300) == 7, 5000, 12)}, (900, 80), r"tr_ms\[7\] = 5000"),
        ({"ti_ms": 2500}, (900, 80), "ti_ms = 2500"),
        ({"spoiling": "none"}, (900, 80), "spoiling"),
        ({"spoiler_cycles_per_slice": 2}, (900, 80), "spoiler_cycles_per_slice = 2"),
        ({"phase_deg": 117 * np.cumsum(np.arange(300))}, (900, 80), "RF spoiling"),
        ({"pulse": Pulse.ideal()}, (900, 80), r"Pulse.ideal\(\)"),
        ({"flip_deg": np.random.default_rng(0).uniform(0, 90, 300)}, (900, 80), "off EPG"),
        ({"flip_deg": np.tile([20, 60], 150)}, (900, 80), "off EPG"),
    ],
)
@pytest.mark.parametrize("size", ["paper", "large"])
def test_domain_error_names_the_invalid_value(lobes, size, change, tissue, message):
    with pytest.raises(ValueError, match=rf"{message}.*EPG\(\) can simulate it"):
        Surrogate(size).simulate(lobes.replace(**change), *tissue)


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"b0_hz": 20}, "b0_hz is outside"),
        ({"diffusion_um2_ms": 1}, "diffusion_um2_ms is outside"),
        ({"derivatives": "b1"}, "The derivative for b1"),
        ({"bound_fraction": 0.3}, "bound_fraction = 0.3"),
        ({"bound_fraction": 0.1, "exchange_per_s": 5}, "exchange_per_s = 5"),
        ({"bound_fraction": 0.1, "bound_absorption_us": 10}, "bound_absorption_us is outside"),
        ({"bound_fraction": 0.1, "derivatives": "exchange_per_s"}, "The derivative for exchange_per_s"),
    ],
)
def test_domain_error_names_the_unsupported_parameter(lobes, others, message):
    with pytest.raises(OutsideDomain, match=rf"{message}.*EPG\(\) can simulate it"):
        Surrogate().simulate(lobes.replace(pulse="sinc"), 900, 80, **others)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"tr_ms": 3.8}, "--simulator epg can"),
        ({"spoiler_cycles_per_slice": 2}, "`epgnet train`, or --simulator epg can"),
        ({"pulse": Pulse.ideal()}, "`epgnet train`, or --simulator epg can"),
        ({"preparations": {9: Preparation.t2(40, 6)}}, "--inversion-efficiency 1, or --simulator epg can"),
        ({"flip_deg": np.tile([20, 60], 150)}, "--simulator epg can"),
    ],
)
def test_domain_error_names_options_in_a_command(lobes, change, expected):
    with pytest.raises(OutsideDomain) as error:
        Surrogate().differentiate(lobes.replace(**change), 900, 80)
    assert expected in format_for_command(error.value, {"inversion_efficiency": None})


def test_domain_accepts_settings_that_change_no_signal(lobes):
    spoiled = lobes.replace(spoiler_cycles_per_mm=1, spoiler_cycles_per_slice=20)
    actual = Surrogate().simulate(spoiled, 900, 80, b0_hz=0, bound_fraction=0, exchange_per_s=5).signal
    np.testing.assert_array_equal(actual, Surrogate().simulate(lobes, 900, 80).signal)
