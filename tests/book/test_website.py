"""The signatures on the API page."""

import sys

import pytest
import website

from epgnet import Pulse, parameters

DEFAULT_ITERATION_COUNT = 20
_DEFAULT_PULSE = Pulse.sinc(3, 8)  # not a literal


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("(signal, d_log_t1=None, _others=<factory>, _tissues=None)", "(signal, d_log_t1=None)"),
        ("(count=DEFAULT_ITERATION_COUNT, pulse=_DEFAULT_PULSE)", "(count=20, pulse=Pulse.sinc(3, 8))"),
        ("(unknown=parameters.RELAXATION_PARAMETERS)", f"(unknown={parameters.RELAXATION_PARAMETERS})"),
        ("(simulator=EPG(), refine=True, name='T1')", "(simulator=EPG(), refine=True, name='T1')"),
    ],
)
def test_format_public_signature_removes_undefined_names(signature, expected):
    assert website.format_public_signature(signature, sys.modules[__name__]) == expected
