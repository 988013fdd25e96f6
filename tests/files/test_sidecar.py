import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from image_samples import create_ramp_maps

from epgnet import Dictionary, Sequence, __version__, write_maps
from epgnet.design import Deviations
from epgnet.files.map_formats import get_map_format
from epgnet.parameters import PARAMETERS


def read_json(path):
    return json.loads(path.read_text())


def test_sidecar_records_unit_and_assumptions(tmp_path):
    sequence = Sequence([10, 20, 30], 12, 3, ti_ms=20, pulse="gaussian")
    dictionary = Dictionary(sequence, np.eye(3), [500, 900, 1400], [50, 80, 80], b1=0.9)
    maps = dictionary.match(np.eye(3), insist=True)
    write_maps(tmp_path / "a.nii.gz", maps, dictionary=dictionary, settings={"smoothing": np.float32(2)})
    fields = read_json(tmp_path / "a_t2_ms.json")
    assert (fields["Description"], fields["Units"]) == ("T2", "ms")
    assert fields["GeneratedBy"] == [{"Name": "epgnet", "Version": __version__}]
    assert fields["FittedParameters"] == ["t1_ms", "t2_ms"]
    assert fields["AssumedParameters"].keys() == PARAMETERS.keys() - {"t1_ms", "t2_ms"}
    assert fields["AssumedParameters"]["b1"] == pytest.approx(0.9)
    assert fields["AssumedParameters"]["b0_hz"] == 0
    assert fields["Settings"] == {"smoothing": 2}
    assert fields["Dictionary"]["t2_ms"] == {"min": 50, "max": 80, "count": 2}
    assert fields["Sequence"]["pulse"] == "Pulse.gaussian()"
    assert fields["Sequence"]["preparations"] == {"0": ["Preparation.inversion(delay_ms=20)"]}
    assert (fields["Sequence"]["flip_deg"], fields["Sequence"]["tr_ms"]) == ([10, 20, 30], 12)


def test_sidecar_records_spin_echo_excitation(tmp_path):
    sequence = Sequence.spin_echo([180] * 3, 10, excitation_deg=80, pulse="ideal")
    dictionary = Dictionary(sequence, np.eye(3), 900, [50, 80, 120])
    write_maps(tmp_path / "a.nii", create_ramp_maps(4, 5), dictionary=dictionary)
    assert read_json(tmp_path / "a_pd.json")["Sequence"]["excitation"]["flip_deg"] == 80


def test_bids_maps_have_its_names_and_units(tmp_path):
    maps = replace(create_ramp_maps(4, 5, 3), assumed=(), known=("b1",))
    write_maps([tmp_path / "sub-01.nii.gz", tmp_path / "sub-01.npz"], maps, bids=True)
    expected = {
        "T1map": (maps.t1_ms / 1000, "s"),
        "T2map": (maps.t2_ms / 1000, "s"),
        "TB1map": (100 * maps.b1, "percent"),
        "fieldmap": (maps.b0_hz, "Hz"),
        "PDmap": (np.abs(maps.pd), "arbitrary"),
        "part-phase_PDmap": (np.angle(maps.pd), "rad"),
        "desc-score_map": (maps.score, "1"),
        "desc-atedge_mask": (maps.at_edge, "1"),
    }
    assert len(list(tmp_path.iterdir())) == 2 * len(expected) + 1
    for name, (values, unit) in expected.items():
        np.testing.assert_allclose(nibabel.load(tmp_path / f"sub-01_{name}.nii.gz").get_fdata(), values, 1e-6)
        assert read_json(tmp_path / f"sub-01_{name}.json")["Units"] == unit
    assert read_json(tmp_path / "sub-01_T1map.json")["ParametersFromMeasuredMaps"] == ["b1"]
    np.testing.assert_array_equal(np.load(tmp_path / "sub-01.npz")["t1_ms"], maps.t1_ms)


def test_bids_names_of_all_parameters_differ():
    assert len({get_map_format(name, is_bids=True).name_suffix for name in PARAMETERS}) == len(PARAMETERS)


def test_outdated_sidecar_is_removed_but_not_foreign_one(tmp_path):
    maps = create_ramp_maps(4, 5)
    write_maps(tmp_path / "a.nii", maps, bids=True)
    (tmp_path / "a_TB1map.json").write_text('{"Units": "percent"}')
    write_maps(tmp_path / "a.nii", replace(maps, others={}), bids=True)
    assert not list(tmp_path.glob("*fieldmap*"))
    assert [path.name for path in tmp_path.glob("*TB1map*")] == ["a_TB1map.json"]


def test_sidecar_is_shared_by_compressed_and_plain_map(tmp_path):
    files = write_maps([tmp_path / "a.nii", tmp_path / "a.nii.gz"], create_ramp_maps(4, 5))
    assert 2 * len(list(tmp_path.glob("*.json"))) == len(files)


def test_sidecar_marks_standard_deviations_and_bids_refuses_them(tmp_path):
    deviations = Deviations(*np.ones((5, 4, 5)))
    with pytest.raises(ValueError, match="BIDS has no names"):
        write_maps(tmp_path / "a.nii", deviations, bids=True)
    write_maps(tmp_path / "a.nii", deviations)
    assert read_json(tmp_path / "a_t1_ms.json")["StandardDeviations"]


@pytest.mark.parametrize(
    ("file_name", "keywords", "message"),
    [
        ("a.npz", {"bids": True}, "only to NIfTI"),
        ("a.nii", {"settings": {"value": object()}}, "as JSON"),
        ("a.nii", {"settings": ["refine"]}, "as JSON"),
        ("a.nii", {"dictionary": "d.npz"}, "not a Dictionary"),
    ],
)
def test_write_maps_writes_nothing_for_invalid_keyword(tmp_path, file_name, keywords, message):
    with pytest.raises(ValueError, match=message):
        write_maps(tmp_path / file_name, create_ramp_maps(4, 5), **keywords)
    assert not list(tmp_path.iterdir())
