"""Simulating, checking, copying and storing a dictionary."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import compute_relative_error

from epgnet import (
    EPG,
    Dictionary,
    Preparation,
    Sequence,
)


def test_default_grid_equals_that_of_the_paper(real_dictionary):
    assert real_dictionary.atoms.shape == (7812, 300)
    assert (real_dictionary.t2_ms <= real_dictionary.t1_ms).all()


def test_atoms_are_in_the_order_of_their_tissues(lobes):
    dictionary = Dictionary.simulate(lobes, EPG(), t1_ms=[900, 100], t2_ms=[200, 100], b1=[0.8, 1.2])
    assert len(dictionary) == 6
    tissues = dictionary.t1_ms, dictionary.t2_ms, dictionary.b1
    assert (
        compute_relative_error(
            dictionary.atoms[3], EPG().simulate(lobes, *(values[3] for values in tissues)).signal
        )
        < 1e-3
    )
    np.testing.assert_array_equal(dictionary.match(dictionary.atoms).b1, dictionary.b1)


def test_maps_have_the_shape_of_the_images(real_dictionary):
    assert real_dictionary.match(np.ones((4, 0, 300), int)).t1_ms.shape == (4, 0)
    images = np.moveaxis(real_dictionary.atoms[:6].T.reshape(300, 2, 3), 0, -1)
    np.testing.assert_array_equal(
        real_dictionary.match(images).t2_ms, real_dictionary.t2_ms[:6].reshape(2, 3)
    )


@pytest.mark.parametrize(
    ("images", "basis", "message"),
    [
        (np.ones((4, 299)), None, r"\(4, 299\).*300 samples"),
        (np.ones((4, 3)), np.eye(2, 300), r"\(4, 3\).*2 rows"),
        (np.ones((4, 2)), np.eye(300, 2), r"\(300, 2\).*300 samples"),
        (np.ones((4, 2)), np.ones((2, 300)), r"basis\[1\]"),
        ("scan.npy", None, "images must hold numbers"),
    ],
)
def test_match_error_names_invalid_images_or_basis(real_dictionary, images, basis, message):
    with pytest.raises(ValueError, match=message):
        real_dictionary.match(images, basis)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"simulator": EPG}, "simulator"),
        ({"t1_ms": [100], "t2_ms": [200]}, "T2 <= T1"),
        ({"t1_ms": []}, "t1_ms has shape"),
        ({"t1_ms": np.linspace(100, 5000, 10**5), "t2_ms": np.linspace(10, 90, 10**5)}, "limit"),
    ],
)
def test_simulate_error_names_invalid_argument(lobes, arguments, message):
    with pytest.raises(ValueError, match=message):
        Dictionary.simulate(lobes, **{"simulator": EPG()} | arguments)


@pytest.mark.parametrize("copy_dictionary", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_copy_of_a_used_dictionary_matches_magnitudes_as_the_original(fisp, copy_dictionary):
    images = np.abs(EPG().simulate(fisp.sequence, 600, 60).signal)
    expected = fisp.match(images)
    copied_dictionary = copy_dictionary(fisp)
    maps = copied_dictionary.match(images)
    assert (maps.t1_ms, maps.t2_ms, maps.matched_as) == (expected.t1_ms, expected.t2_ms, "as magnitudes")
    assert (maps.t1_ms, maps.t2_ms) == pytest.approx((600, 60), rel=0.04)
    assert not copied_dictionary.atoms.flags.writeable


def test_load_restores_a_saved_dictionary(complex_dictionary, tmp_path):
    complex_dictionary.save(tmp_path / "atoms")
    loaded = Dictionary.load(tmp_path / "atoms")
    assert loaded.sequence == complex_dictionary.sequence
    for name in ("atoms", "t1_ms", "t2_ms", "b1"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(complex_dictionary, name), strict=True)


PREPARATIONS = {0: Preparation.inversion(20, 0.9), 9: [Preparation([300, 200j], 2, 1), Preparation.t2(30, 5)]}


@pytest.mark.parametrize(
    ("sequence", "axes", "version"),
    [
        (Sequence([30] * 20, 10, 3, 20, pulse="sinc"), {}, 1),
        (Sequence([30] * 20, 10, 3, 20, pulse="sinc"), {"b0_hz": [0, 5]}, 3),
        (
            Sequence([30] * 20, 10, 3, pulse="sinc", preparations=PREPARATIONS, spoiler_cycles_per_slice=4),
            {},
            3,
        ),
        (Sequence.spin_echo([150] * 20, 10, pulse="sinc", refocusing_width=1.2), {}, 3),
    ],
)
def test_save_uses_the_oldest_format_that_holds_every_field(tmp_path, sequence, axes, version):
    original = Dictionary.simulate(sequence, EPG(), 900, [50, 80], **axes)
    original.save(tmp_path / "d.npz")
    loaded = Dictionary.load(tmp_path / "d.npz")
    assert (loaded.sequence, np.load(tmp_path / "d.npz")["format_version"]) == (sequence, version)
    np.testing.assert_equal([dict(loaded.tissues), loaded.atoms], [dict(original.tissues), original.atoms])


def test_load_reads_format_3_with_the_same_meaning():
    loaded = Dictionary.load(Path(__file__).parents[1] / "support" / "stored" / "dictionary_3.npz")
    assert loaded.sequence.extras == ("preparations", "spoiling")
    assert set(loaded.b0_hz) == {-10, 25}
    assert (
        compute_relative_error(loaded.atoms, EPG().simulate(loaded.sequence, **loaded.tissues).signal).max()
        < 2e-3
    )
