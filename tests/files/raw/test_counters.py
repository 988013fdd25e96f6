"""An ISMRMRD counter or header field that varies is either modelled, or named in a `ValueError`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from raw_scans import SPIN_ECHO_SEQUENCE, build_acquisition, write_mrd

from epgnet import read_raw
from epgnet.reconstruction import radial


def write_numbered_spokes(path, counters, **fields):
    """Write 18 spokes with the values 1 to 18. `counters` and `fields` have a value for each."""
    acquisitions = [
        build_acquisition(
            np.full((1, 32), index + 1),
            spoke,
            counters={name: values[index] for name, values in counters.items()},
            **{name: values[index] for name, values in fields.items()},
        )
        for index, spoke in enumerate(radial(16, 18))
    ]
    return write_mrd(path, acquisitions)


def read_stored_indices(path, **keywords):
    """Return the stored index of each readout, as (samples, trains)."""
    return read_raw(path, SPIN_ECHO_SEQUENCE, **keywords)[0].data[0, :, ::32].real.astype(int) - 1


@given(st.permutations(list(range(6)) * 3), st.sampled_from(["contrast", "phase", "set", "repetition"]))
def test_counter_with_a_value_for_each_sample_sorts_readouts(tmp_path_factory, sample_indices, counter_name):
    path = write_numbered_spokes(tmp_path_factory.mktemp("raw") / "raw.h5", {counter_name: sample_indices})
    assert (np.array(sample_indices)[read_stored_indices(path)] == np.arange(6)[:, None]).all()


@pytest.mark.parametrize("counter_name", ["average", "repetition", "segment"])
def test_counter_of_trains_keeps_the_stored_order(mrd_path, counter_name):
    write_numbered_spokes(mrd_path, {counter_name: np.arange(18) // 6})
    assert read_stored_indices(mrd_path).T.ravel().tolist() == list(range(18))


def test_consecutive_averages_become_trains(mrd_path):
    write_numbered_spokes(mrd_path, {"average": np.arange(18) % 3})
    assert read_stored_indices(mrd_path).ravel().tolist() == list(range(18))


@pytest.mark.parametrize(
    ("counters", "fields"),
    [
        ({"set": np.arange(18) // 6}, {}),
        ({"contrast": np.arange(18) % 2}, {}),
        ({"phase": np.arange(18) // 2}, {}),
        ({"segment": np.arange(18) % 4}, {}),
        ({}, {"sample_time_us": np.arange(18) % 2 + 1.0}),
        ({}, {"measurement_uid": np.arange(18) // 6}),
    ],
)
def test_unexplained_field_raises_unless_ignored(mrd_path, counters, fields):
    (field_name,) = counters | fields
    write_numbered_spokes(mrd_path, counters, **fields)
    with pytest.raises(ValueError, match=rf"{field_name}.*ignore_fields=\['{field_name}'\]"):
        read_raw(mrd_path, SPIN_ECHO_SEQUENCE)
    assert read_stored_indices(mrd_path, ignore_fields=field_name).T.ravel().tolist() == list(range(18))


def test_orientation_that_changes_within_a_slice_raises(mrd_path):
    write_numbered_spokes(mrd_path, {}, read_dir=[(1, 0, 0), (0, 1, 0)] * 9)
    with pytest.raises(ValueError, match="read_dir, phase_dir or slice_dir that changes"):
        read_raw(mrd_path, SPIN_ECHO_SEQUENCE)
