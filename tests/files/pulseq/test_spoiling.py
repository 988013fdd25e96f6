import pytest
from pulseq_scans import build_train

from epgnet import read_sequence


@pytest.mark.parametrize(
    ("options", "spoiling", "cycles_per_slice", "cycles_per_mm"),
    [
        ({}, "gradient", 4, 0.8),
        ({"spoiler_z": -600}, "gradient", -3, 0.6),
        ({"spoiler_z": 600, "gradient_sign": -1}, "gradient", -3, 0.6),
        ({"spoiler_z": 4000}, "gradient", None, 4),
        ({"spoiler_z": 400, "spoiler_x": 300}, "gradient", None, 0.5),
        ({"selective": False}, "gradient", None, 0.8),
        ({"spoiler_z": 0}, "none", None, None),
    ],
)
def test_spoiler_is_measured(read_blocks, options, spoiling, cycles_per_slice, cycles_per_mm):
    actual = read_blocks(build_train(**options))
    assert (actual.spoiling, actual.spoiler_cycles_per_slice) == (spoiling, cycles_per_slice)
    assert actual.spoiler_cycles_per_mm == pytest.approx(cycles_per_mm, abs=1e-4)


def test_radial_spokes_without_rewinder_raise(copy_sample):
    with pytest.raises(ValueError, match="a readout or encoding that is not rewound"):
        read_sequence(copy_sample("radial"), assume_ideal_crushers=True)


def test_spoiler_before_readout_raises(copy_sample):
    with pytest.raises(ValueError, match=r"spoiler between a pulse and its readout, as in PSIF.* block 3"):
        read_sequence(copy_sample("psif_mrf"))
