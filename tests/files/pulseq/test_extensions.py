import pypulseq as pp
import pytest
from pulseq_scans import build_readout, build_tr, build_train

from epgnet import read_sequence
from epgnet.files.pulseq import read_trajectory

IDENTITY_ROTATION = "extension ROTATIONS 1\n1 1 0 0 0"


@pytest.mark.parametrize(
    "extension",
    [
        *(f"extension LABELSET 1\n1 1 {label}" for label in ("OFF", "TRID", "ONCE", "NOROT", "PMC", "IMA")),
        "extension LABELINC 1\n1 1 LIN",
        "extension TRIGGERS 1\n1 1 3 0 100",
        "extension RF_SHIMS 1\n1 2 1 0 1 1.5708",
        "extension ROTATIONS 1\n1 0.92388 0 0 0.382683",
    ],
)
def test_extension_without_physical_effect_leaves_sequence_unchanged(copy_sample, extension):
    actual = read_sequence(copy_sample("rotation", (IDENTITY_ROTATION, extension)))
    assert actual == read_sequence(copy_sample("rotation"))


@pytest.mark.parametrize(
    ("name", "replacements", "message"),
    [
        ("rotation", [("ROTATIONS", "WARPS")], "extension WARPS"),
        ("rotation", [("FOV", "RequiredExtensions WARPS\nFOV")], "extension WARPS"),
        ("shim_columns", [("219.236 1 2 3 130 0 0 0 0", "219.236 1 2 3 130 0 0 1 2")], "pTx"),
        (
            "rotation",
            [(IDENTITY_ROTATION, "extension RF_SHIMS 1\n1 1 1 0"), ("1  0  1\n 2", "1  0  0\n 2")],
            "pTx",
        ),
        ("rotation", [("\n1 1 1 0", "\n1 1 1 1")], "damaged.*cycle in its `next` column"),
        ("rotation", [("1 1 0 0 0\n", "1 2 0 0 0\n")], "damaged.*quaternion"),
    ],
)
def test_invalid_extension_error_names_cause(copy_sample, name, replacements, message):
    with pytest.raises(ValueError, match=message):
        read_sequence(copy_sample(name, *replacements))


def test_navigator_is_not_a_sample(read_blocks):
    navigator = [build_readout()[1], pp.make_label("NAV", "SET", 1)]
    blocks = [*build_tr(10), navigator, [pp.make_label("NAV", "SET", 0)], *build_train()]
    assert read_blocks(blocks).n_samples == 5


def test_rotation_applies_to_gradients_of_its_block(copy_sample):
    unrotated_k = read_trajectory(copy_sample("rotation")).k_per_m[0]
    path = copy_sample(
        "rotation",
        (IDENTITY_ROTATION, "extension ROTATIONS 1\n1 0.707107 0 0 0.707107"),
        ("2  0  0\n", "2  0  1\n"),
        ("0  1  0\n", "0  1  1\n"),
    )
    assert read_trajectory(path).k_per_m[0] == pytest.approx(unrotated_k[:, [1, 0, 2]], abs=1e-3)
