import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypulseq.compress_shape import compress_shape

from epgnet.files.pulseq.file_format import decompress_shape


@given(st.lists(st.tuples(st.integers(-4, 4), st.integers(1, 6)), min_size=1, max_size=12))
def test_decompress_shape_inverts_pypulseq_compression(runs):
    differences, run_lengths = zip(*runs, strict=True)
    expected = np.cumsum(np.repeat(differences, run_lengths)) / 100
    compressed = compress_shape(expected, force_compression=True).data
    assert decompress_shape(compressed, expected.size) == pytest.approx(expected, abs=1e-6)
