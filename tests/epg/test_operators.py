import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from epgnet.epg import operators


@given(flip=st.floats(-np.pi, np.pi), seed=st.integers(0, 100))
def test_mix_matches_textbook_epg_rotation(flip, seed):
    """Weigel, J Magn Reson Imaging 41 (2015) 266, for a phase of zero."""
    plus, minus, z = np.random.default_rng(seed).normal(size=(3, 2)) @ [1, 1j]
    c = np.cos(flip)
    s = np.sin(flip)
    expected = np.array(
        [[(1 + c) / 2, (1 - c) / 2, -1j * s], [(1 - c) / 2, (1 + c) / 2, 1j * s], [-0.5j * s, 0.5j * s, c]]
    ) @ [plus, np.conj(minus), z]
    matrix = [[1, 0, 0, 0], [0, c, -s, 0], [0, s, c, 0]]
    actual = operators.mix(
        matrix, [(plus.real, plus.imag), (minus.real, minus.imag), (2 * z.real, -2 * z.imag)]
    )
    np.testing.assert_allclose(
        np.sum(np.multiply(actual, [[1, 1j], [1, -1j], [0.5, -0.5j]]), 1), expected, atol=1e-12
    )
