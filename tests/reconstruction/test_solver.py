import numpy as np
import pytest
from kspace_scans import (
    NOISE,
    SAMPLE_COUNT,
    build_cartesian_trajectory,
    compute_errors_percent,
    compute_t2_error_percent,
    compute_total_error,
)

from epgnet import EPG, datasets
from epgnet.reconstruction import KSpace, acquire, reconstruct, simulate_coils


@pytest.mark.slow
def test_solver_iterates_until_sparse_cartesian_lines_converge(dictionary):
    phantom = datasets.brain_phantom(96)
    rng = np.random.default_rng(0)
    # Each line is measured about four times, for a basis of rank 7.
    line_indices = np.concatenate([rng.permutation(96) for _ in range(5)])[:SAMPLE_COUNT]
    trajectory = build_cartesian_trajectory(line_indices, 96)
    kspace = acquire(phantom, dictionary.sequence, EPG(), trajectory, noise=NOISE)
    result = reconstruct(kspace, dictionary, simulate_coils(96))
    assert compute_t2_error_percent(dictionary, result, phantom) < 10  # 20 iterations leave 40


@pytest.mark.slow
@pytest.mark.parametrize("noise", [NOISE / 4, 4 * NOISE])
def test_default_smoothing_is_near_optimal_at_any_noise(three_lobe_sequence, three_lobe_dictionary, noise):
    phantom = datasets.brain_phantom(48)
    kspace = acquire(phantom, three_lobe_sequence, EPG(), coils=4, noise=noise)
    coils = simulate_coils(48, 4)
    errors_by_smoothing = {}
    for smoothing in (0, 0.25, 1, 4):
        result = reconstruct(kspace, three_lobe_dictionary, coils, smoothing=smoothing)
        errors_by_smoothing[smoothing] = compute_errors_percent(three_lobe_dictionary, result, phantom).mean()
    assert errors_by_smoothing[1] < errors_by_smoothing[0]
    assert errors_by_smoothing[1] < 1.15 * min(errors_by_smoothing[0.25], errors_by_smoothing[4])


@pytest.mark.slow
@pytest.mark.parametrize("basis_type", [float, complex])
def test_solver_without_smoothing_gives_least_squares_solution(basis_type):
    rng = np.random.default_rng(0)
    shape = (9, 8)
    basis = rng.standard_normal((2, 12))
    if basis_type is complex:
        basis = basis + 1j * rng.standard_normal((2, 12))
    trajectory = rng.uniform(-0.5, 0.5, (12, 60, 2)) * shape
    coils = simulate_coils(shape, 2) * rng.uniform(0.5, 2, shape)
    data = rng.standard_normal((2, 12, 60)) + 1j * rng.standard_normal((2, 12, 60))
    kspace = KSpace(data, trajectory, shape, noise=np.eye(2, 64) * [[1j], [2]])
    result = reconstruct(kspace, basis, coils, smoothing=0, iterations=30, insist=True)

    voxel_positions = np.indices(shape).reshape(2, -1) - 4
    fourier_matrix = np.exp(-2j * np.pi * (trajectory / shape) @ voxel_positions) / np.sqrt(72)
    matrix = np.einsum("cv,tpv,rt->ctpvr", coils.reshape(2, -1), fourier_matrix, basis).reshape(data.size, -1)
    weights = np.repeat([1, 1 / 2], data[0].size)
    expected = np.linalg.lstsq(matrix * weights[:, None], data.ravel() * weights)[0]
    assert compute_total_error(result.coefficients.ravel(), expected) < 1e-3


@pytest.mark.slow
def test_smoothing_preserves_small_lesion(three_lobe_sequence, three_lobe_dictionary):
    phantom = datasets.brain_phantom(64)
    lesion = np.s_[20:23, 24:27]
    assert phantom.white_matter[lesion].all()
    phantom.t2_ms[lesion] = 120  # T2 alone: a change that no other edge in the image resembles
    result = reconstruct(acquire(phantom, three_lobe_sequence, EPG(), noise=NOISE), three_lobe_dictionary)
    maps = three_lobe_dictionary.match(result.coefficients[lesion], basis=result.basis)
    assert np.median(maps.t2_ms) == pytest.approx(120, rel=0.2)
