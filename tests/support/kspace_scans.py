"""Simulated k-space scans of the brain phantom, and measures of their reconstructions' errors."""

import numpy as np

from epgnet import EPG, Dictionary, Interpolated, Sequence, datasets, trains
from epgnet.reconstruction import KSpace

#: White matter then has an SNR of about 20 in a fully sampled frame.
NOISE = 0.004
IMAGE_SIDE = 40
SAMPLE_COUNT = 400
PHANTOM = datasets.brain_phantom(IMAGE_SIDE)


def build_sequence(sample_count, **fields):
    flip_deg = trains.lobes([35, 45, 70, 45, 25], sample_count)
    return Sequence(flip_deg, 12, 3, ti_ms=20, pulse="ideal", **fields)


def simulate_dictionary(sequence):
    return Dictionary.simulate(sequence, Interpolated(EPG()), rank=10)


def build_cartesian_trajectory(line_indices, side):
    """Return one Cartesian line for each sample."""
    row_positions = line_indices[:, None] - side // 2
    column_positions = np.arange(side) - side // 2
    return np.stack(np.broadcast_arrays(row_positions, column_positions), axis=-1)


def compute_dft_factors(trajectory, shape):
    """Return the direct DFT's factors (samples, points, voxels) along rows and along columns."""
    return [
        np.exp(-2j * np.pi * trajectory[..., axis, None] * (np.arange(side) - side // 2) / side)
        for axis, side in enumerate(shape)
    ]


def compute_direct_dft(series, coils, trajectory, b0_hz, time_ms):
    """Return the data (coils, samples, points) of `series` (rows, columns, samples), voxel by voxel."""
    row_factors, column_factors = compute_dft_factors(trajectory, b0_hz.shape)
    data = np.empty((len(coils), *trajectory.shape[:2]), complex)
    field_factors = np.exp(2j * np.pi * b0_hz * time_ms[..., None, None] / 1000)
    field_factors = np.broadcast_to(field_factors, (*trajectory.shape[:2], *b0_hz.shape))
    for index in range(len(trajectory)):
        factors = row_factors[index, :, :, None] * column_factors[index, :, None] * field_factors[index]
        data[:, index] = np.tensordot(coils * series[..., index], factors, axes=([1, 2], [1, 2]))
    return data / np.sqrt(b0_hz.size)


def build_field_map(shape, peak_hz=130):
    """Return a Gaussian peak at the front of the brain, as above the sinuses."""
    rows, columns = np.meshgrid(*(np.linspace(-0.5, 0.5, side) for side in shape), indexing="ij")
    return peak_hz * np.exp(-((rows + 0.25) ** 2 + (columns - 0.05) ** 2) / (2 * 0.12**2))


def draw_complex_noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal((*shape, 2)) @ [1, 1j]


def replace_data(kspace, data, **options):
    return KSpace(data, kspace.trajectory, kspace.shape, **options)


def compute_total_error(actual, expected):
    """Return the relative error of a whole array."""
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_t2_error_percent(dictionary, result, phantom=PHANTOM):
    """Return the median error of T2 in white and grey matter together."""
    mask = phantom.white_matter | phantom.grey_matter
    maps = dictionary.match(result.coefficients[mask], basis=result.basis)
    return 100 * np.median(np.abs(maps.t2_ms / phantom.t2_ms[mask] - 1))


def compute_errors_percent(dictionary, result, phantom):
    """Return the median errors, with rows for T1 and T2, and columns for white and grey matter."""
    maps = dictionary.match(result.coefficients[phantom.mask], basis=result.basis)
    t1_errors = np.abs(maps.t1_ms / phantom.t1_ms[phantom.mask] - 1)
    t2_errors = np.abs(maps.t2_ms / phantom.t2_ms[phantom.mask] - 1)
    masks = [phantom.white_matter[phantom.mask], phantom.grey_matter[phantom.mask]]
    return np.array([[100 * np.median(errors[mask]) for mask in masks] for errors in (t1_errors, t2_errors)])
