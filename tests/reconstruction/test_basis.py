import numpy as np
import pytest
from kspace_scans import SAMPLE_COUNT, build_sequence

from epgnet import Dictionary
from epgnet.reconstruction.basis import validate_basis


def build_random_dictionary(rank):
    atoms = np.random.default_rng(0).standard_normal((300, rank)) @ np.eye(rank, SAMPLE_COUNT)
    return Dictionary(build_sequence(SAMPLE_COUNT), atoms, np.linspace(500, 900, 300), 50)


def test_basis_grows_to_rank_of_atoms_up_to_limit():
    assert len(validate_basis(build_random_dictionary(24), SAMPLE_COUNT)) == 24
    with pytest.raises(ValueError, match="32 time courses, the limit, leave out"):
        validate_basis(build_random_dictionary(60), SAMPLE_COUNT)
