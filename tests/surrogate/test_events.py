import numpy as np

from epgnet import Sequence
from epgnet.surrogate.events import SequenceEvents


def test_sequence_events_list_each_inversion_separately():
    sequence = Sequence(
        [90, 45, 0],
        [10, 11, 12],
        3,
        {0: 20, 2: 30},
        inversion_efficiency=0.9,
        sampled=[1, 0, 1],
        pulse="gaussian",
    )
    table, sampled_indices = SequenceEvents.from_sequence(sequence)
    expected = [[0, 10, 0.9, 0], [np.pi / 2, 20, 0, 3], [np.pi / 4, 10, 0, 3], [0, 11, 0.9, 0], [0, 30, 0, 3]]
    np.testing.assert_allclose(table, expected, rtol=1e-6)
    assert sampled_indices.tolist() == [1, 4]
