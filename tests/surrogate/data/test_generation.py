import numpy as np
import pytest

from epgnet import Pulse
from epgnet.surrogate.data import generate, generation
from epgnet.surrogate.events import FLIP, TE

SINC = Pulse.sinc()


def test_generate_is_seeded_and_cached(tmp_path, monkeypatch):
    expected = generate(SINC, 12, pulses=60)
    monkeypatch.setenv("EPGNET_CACHE", str(tmp_path))
    np.testing.assert_array_equal(generate(SINC, 12, pulses=60).labels, expected.labels)
    assert not np.array_equal(generate(SINC, 12, pulses=60, seed=1).tissues, expected.tissues)
    monkeypatch.setattr(generation, "EPG", None)
    for name, cached in vars(generate(SINC, 12, pulses=60)).items():
        np.testing.assert_array_equal(cached, getattr(expected, name))


def test_generate_replaces_a_corrupt_cache_file(tmp_path, monkeypatch):
    monkeypatch.setenv("EPGNET_CACHE", str(tmp_path))
    expected = generate(SINC, 4, pulses=30)
    (cache_file,) = tmp_path.rglob("*.npz")
    cache_file.write_bytes(b"corrupt")
    np.testing.assert_array_equal(generate(SINC, 4, pulses=30).labels, expected.labels)


@pytest.mark.parametrize("domain", ["paper", "wide"])
def test_generate_puts_no_train_in_both_splits(domain):
    datasets = [generate(Pulse.ideal(), 100, split, domain, pulses=200) for split in ("train", "test")]
    tables = [table for dataset in datasets for table in dataset.events]
    distinct_trains = {table[table[:, TE] > 0, FLIP][:150].tobytes() for table in tables}
    assert len(distinct_trains) == 200
