import numpy as np
import pytest
from dicom_files import (
    TI_MS,
    build_echo_images,
    build_enhanced_file,
    build_image,
    build_inversion_images,
    save_datasets,
)

from epgnet import Pulse, Sequence, datasets, read_sequence
from epgnet.relaxometry import separate_scans


def build_echo_train(te_ms=(10, 20, 30, 40), vendor="Siemens", slice_count=2, **tags):
    return build_echo_images(np.ones((1, 1, slice_count, len(te_ms))), te_ms, vendor, **tags)


def build_inversion_recovery(vendor="Siemens", **tags):
    return build_inversion_images(np.ones((1, 1, len(TI_MS))), TI_MS, vendor, **tags)


def build_stepped_te(**tags):
    return [
        build_image([[1]], series=index, EchoTime=te_ms, EchoNumbers=1, **tags)
        for index, te_ms in enumerate((10, 30, 90))
    ]


def test_nist_multi_echo_series_gives_its_protocol():
    expected = Sequence.spin_echo([180] * 32, 12.7, pulse="sinc", shot_tr_ms=2000)
    assert read_sequence(datasets.nist_phantom("multi_echo").folder, pulse="sinc") == expected


def test_nist_inversion_recovery_series_gives_its_protocol():
    tr_ms = [1000, 1000, 1000, 1260, 1860, 2460]
    ti_ms = [50, 100, 200, 400, 600, 800]
    expected = separate_scans(tr_ms, 12, ti_ms, pulse="sinc")
    assert read_sequence(datasets.nist_phantom("inversion_recovery").folder, pulse="sinc") == expected


@pytest.mark.parametrize(
    ("images", "keywords", "expected_refocus_deg"),
    [
        (build_echo_train(FlipAngle=150), {}, [150] * 4),
        (build_echo_train(vendor="Philips"), {}, [180] * 4),
        (build_echo_train(vendor="GE", ScanningSequence=["SE", "IR"], InversionTime=0), {}, [180] * 4),
        ([build_enhanced_file(build_echo_train(FlipAngle=150))], {}, [150] * 4),
        (
            build_echo_train(VariableFlipAngleFlag="Y"),
            {"refocus_deg": [160, 140, 120, 120, 90]},
            [160, 140, 120, 120, 90],
        ),
    ],
)
def test_read_sequence_builds_echo_train(tmp_path, images, keywords, expected_refocus_deg):
    pulses = {"pulse": "sinc", "refocusing_pulse": Pulse.gaussian(), "refocusing_width": 1.2}
    is_sampled = np.arange(len(expected_refocus_deg)) < 4
    expected = Sequence.spin_echo(expected_refocus_deg, 10, sampled=is_sampled, shot_tr_ms=3000, **pulses)
    assert read_sequence(save_datasets(tmp_path, images), **pulses, **keywords) == expected


@pytest.mark.parametrize(
    ("images", "expected_sampled"),
    [
        (build_echo_train((8.33, 16.7, 25, 33.3, 41.7, 50))[1::2], [0, 1, 0, 1, 0, 1]),
        (build_echo_train((16.7, 25, 50)), [0, 1, 1, 0, 0, 1]),
        (build_echo_train((16.7, 25, 50), EchoNumbers=None), [0, 1, 1, 0, 0, 1]),
    ],
)
def test_echoes_without_an_image_are_simulated(tmp_path, images, expected_sampled):
    sequence = read_sequence(save_datasets(tmp_path, images), pulse="ideal")
    assert sequence.sampled.tolist() == expected_sampled
    assert sequence.tr_ms[0] == pytest.approx(50 / 6)


def test_echoes_after_the_last_image_are_simulated(tmp_path):
    images = build_echo_train((10, 20, 30), slice_count=1, EchoTrainLength=5)
    assert (
        read_sequence(save_datasets(tmp_path, images), pulse="sinc").sampled.tolist()
        == [True] * 3 + [False] * 2
    )


@pytest.mark.parametrize(
    ("images", "keywords", "expected_arguments"),
    [
        (build_inversion_recovery(vendor="Philips", ScanningSequence="IR"), {}, {}),
        (
            [build_enhanced_file(build_inversion_recovery())],
            {"inversion_efficiency": 0.9},
            {"inversion_efficiency": 0.9},
        ),
        (build_inversion_recovery(vendor="GE", ScanningSequence=["EP", "SE"], EchoTrainLength=64), {}, {}),
        (
            build_inversion_recovery(EchoTrainLength=7, FlipAngle=150),
            {"echo_spacing_ms": 9},
            {"train_ms": 63, "refocus_deg": 150},
        ),
        (build_stepped_te(), {}, {"te_ms": (10, 30, 90), "ti_ms": None}),
    ],
)
def test_read_sequence_builds_separate_scans(tmp_path, images, keywords, expected_arguments):
    default_arguments = {"tr_ms": 3000, "te_ms": 10, "ti_ms": TI_MS, "pulse": "sinc"}
    expected = separate_scans(**default_arguments | expected_arguments)
    assert read_sequence(save_datasets(tmp_path, images), pulse="sinc", **keywords) == expected


@pytest.mark.parametrize(("field_name", "value"), [("TriggerTime", 300), ("EchoTrainLength", 5)])
def test_varying_timing_field_raises_unless_ignored(tmp_path, field_name, value):
    images = build_echo_train(slice_count=1)
    images[2].update({field_name: value})
    with pytest.raises(ValueError, match=rf"{field_name} that varies.*ignore_fields=\['{field_name}'\]"):
        read_sequence(save_datasets(tmp_path, images), pulse="sinc")
    for ignore_fields in ([field_name], field_name):
        assert read_sequence(tmp_path, pulse="sinc", ignore_fields=ignore_fields).n_samples == 4


@pytest.mark.parametrize("tr_ms", [None, 2000])
def test_echo_train_without_one_repetition_time_needs_shot_tr_ms(tmp_path, tr_ms):
    images = build_echo_train((10, 20, 30), slice_count=1)
    images[1].RepetitionTime = tr_ms
    with pytest.raises(ValueError, match=r"RepetitionTime.*shot_tr_ms="):
        read_sequence(save_datasets(tmp_path, images), pulse="sinc")
    assert read_sequence(tmp_path, pulse="sinc", shot_tr_ms=900).shot_tr_ms == 900


@pytest.mark.parametrize(
    ("images", "keywords", "pattern"),
    [
        (build_echo_train(), {"pulse": None}, "not state its RF pulse"),
        (build_inversion_recovery(), {"pulse": None}, "not state its RF pulse"),
        (build_echo_train(), {"te_ms": 3}, "te_ms= does not apply"),
        (build_echo_train(), {"time_unit": "s"}, "time_unit= does not apply"),
        (build_inversion_recovery(), {"refocusing_width": 2}, "refocusing_width= does not apply"),
        (build_echo_train(ScanningSequence="GR"), {}, "scanning sequence is GR"),
        (build_inversion_recovery(ScanningSequence=["GR", "IR"]), {}, "scanning sequence is GR/IR"),
        (build_echo_train(SequenceVariant=["SK", "MTC"]), {}, "magnetisation-transfer"),
        (build_inversion_recovery(NominalInterval=900), {}, "cardiac gating"),
        (build_echo_train((10, 100)), {}, "three or more"),
        (build_echo_train((10, 30, 50)), {}, "evenly spaced"),
        (build_echo_train((10, 20, 20, 30), EchoNumbers=None, InstanceNumber=None), {}, "order is not known"),
        (build_echo_train(VariableFlipAngleFlag="Y"), {}, "Pass refocus_deg="),
        (build_echo_train(), {"refocus_deg": [180, 160]}, "one for each of 4"),
        (build_inversion_recovery(EchoTrainLength=7), {}, "echo_spacing_ms="),
        (build_inversion_recovery(), {"echo_spacing_ms": 9}, "one echo in each shot"),
        (build_inversion_recovery(RepetitionTime=1000), {}, "tr_ms = 1000 ends before"),
        (build_stepped_te(EchoTrainLength=7), {}, "turbo spin echo"),
    ],
)
def test_undetermined_sequence_error_names_the_cause(tmp_path, images, keywords, pattern):
    with pytest.raises(ValueError, match=pattern):
        read_sequence(save_datasets(tmp_path, images), **{"pulse": "sinc"} | keywords)
