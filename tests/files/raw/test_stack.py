import numpy as np
import pulseq_scans
import pypulseq as pp
import pytest
from raw_scans import (
    AXIAL_DIRECTIONS,
    DATA,
    MATRIX_SIZE,
    SAMPLE_COUNT,
    SEQUENCE,
    SPOKES,
    build_acquisition,
    build_radial_blocks,
    build_train,
    generate_complex_noise,
    locate_peak_mm,
    simulate_point_source,
    write_mrd,
)

from epgnet import EPG, Dictionary, Sequence, read_raw, read_sequence, trains
from epgnet.reconstruction import radial, reconstruct

#: A slab of 6 partitions and 30 mm.
SLAB_SPACE = (16, 16, 6, 160, 160, 30)


def build_stack(steps, has_counters=False):
    """Build partitions of a point source in `SLAB_SPACE`. Counters or the trajectory give their step."""
    acquisitions = []
    for step in steps:
        positions = np.dstack([SPOKES, np.full(SPOKES.shape[:2], step)])
        acquisitions += build_train(
            simulate_point_source(positions / [160, 160, 30], [30, -20, 10]),
            SPOKES if has_counters else positions,
            counters={"kspace_encode_step_2": step + 3 if has_counters else 0},
            position=(0, 0, 100),
            **AXIAL_DIRECTIONS,
        )
    return acquisitions


def write_stack(path, signal, offset_mm, is_conjugated=False):
    """Write a point source at `offset_mm` in `SLAB_SPACE`, with the time course `signal`."""
    spokes = radial(16, signal.size)
    acquisitions = []
    for step in range(-3, 3):
        k_per_mm = np.dstack([spokes / 160, np.full(spokes.shape[:2], step / 30)])
        data = signal[:, None, None] * simulate_point_source(k_per_mm, offset_mm)
        acquisitions += build_train(
            data.conj() if is_conjugated else data,
            spokes,
            counters={"kspace_encode_step_2": step + 3},
            **AXIAL_DIRECTIONS,
        )
    return write_mrd(path, acquisitions, SLAB_SPACE)


def write_pulseq_stack(directory, delay_ms):
    """Write two noise scans and four partitions, as a Pulseq file and as data without flags or trajectory."""
    blocks = [[pp.make_adc(64, dwell=1e-5)]] * 2
    acquisitions = [build_acquisition(generate_complex_noise(1, 64, seed=seed)) for seed in (0, 1)]
    for step in (0, -1, 1, -2):
        train_blocks, k_per_m = build_radial_blocks(SEQUENCE.flip_deg, MATRIX_SIZE, 0.2, kz_per_m=step / 0.02)
        blocks += train_blocks + pulseq_scans.build_delay(delay_ms)
        k_per_mm = np.dstack([k_per_m / 1000, np.full(k_per_m.shape[:2], step / 20)])
        acquisitions += build_train(simulate_point_source(k_per_mm, [25, -50, 4]), None, **AXIAL_DIRECTIONS)
    pulseq_path = pulseq_scans.write_scan(directory / "scan.seq", blocks, fov=(0.2, 0.2, 0.02))
    protocol_space = (128, 128, 1, 300, 300, 10)
    mrd_path = write_mrd(directory / "raw.mrd", acquisitions, protocol_space, trajectory_type="cartesian")
    return pulseq_path, mrd_path


@pytest.mark.parametrize("has_counters", [True, False])
def test_stack_of_stars_becomes_slices(mrd_path, has_counters):
    write_mrd(mrd_path, build_stack([0, -1, 1, -2, 2, -3], has_counters), SLAB_SPACE)
    raw = read_raw(mrd_path, SEQUENCE)
    assert raw.header.get_zooms() == (10, 10, 5)
    np.testing.assert_allclose(locate_peak_mm(raw, smoothing=0), [30, -20, 110], atol=0.01)


def test_stack_of_every_other_partition_raises(mrd_path):
    write_mrd(mrd_path, build_stack([-2, 0, 2]), SLAB_SPACE)
    with pytest.raises(ValueError, match="too few partitions for its slab of 30 mm"):
        read_raw(mrd_path, SEQUENCE)


def test_stack_with_missing_partition_raises(mrd_path):
    write_mrd(mrd_path, build_stack([-2, 0, 1]))
    with pytest.raises(ValueError, match="skips some"):
        read_raw(mrd_path, SEQUENCE)


def test_stack_with_different_trajectories_raises(mrd_path):
    negated_positions = np.dstack([-SPOKES, np.ones(SPOKES.shape[:2])])
    write_mrd(mrd_path, build_stack([0]) + build_train(DATA[:, :1], negated_positions, position=(0, 0, 100)))
    with pytest.raises(ValueError, match="different trajectories"):
        read_raw(mrd_path, SEQUENCE)


def test_pulseq_file_gives_trajectory_size_and_noise_scans(tmp_path):
    pulseq_path, mrd_path = write_pulseq_stack(tmp_path, delay_ms=6000)
    raw = read_raw(mrd_path, read_sequence(pulseq_path), pulseq=pulseq_path)
    assert raw.shape == (16, 16)
    assert len(raw) == 4
    assert raw.sequence.n_samples == SAMPLE_COUNT
    assert raw[0].noise.shape == (1, 128)
    np.testing.assert_allclose(locate_peak_mm(raw, smoothing=0), [25, -50, 5], atol=0.01)


def test_partitions_with_different_initial_states_raise(tmp_path):
    pulseq_path, mrd_path = write_pulseq_stack(tmp_path, delay_ms=100)
    with pytest.raises(ValueError, match=r"signals that differ by \d+%"):
        read_raw(mrd_path, read_sequence(pulseq_path), pulseq=pulseq_path)


@pytest.mark.slow
def test_fourier_sign_restores_a_conjugated_stack(mrd_path):
    phase_deg = 117 * np.cumsum(np.arange(100))
    sequence = Sequence(trains.lobes([35, 70], 100), 12, 3, 20, phase_deg, pulse="ideal")
    dictionary = Dictionary.simulate(sequence, EPG())
    write_stack(mrd_path, EPG().simulate(sequence, 900, 70).signal, [30, -20, 10], is_conjugated=True)
    with pytest.raises(ValueError, match=r"order of a stack's slices.*fourier_sign=1"):
        reconstruct(read_raw(mrd_path, sequence), dictionary)
    actual = locate_peak_mm(read_raw(mrd_path, sequence, fourier_sign=1), dictionary)
    np.testing.assert_allclose(actual, [30, -20, 10], atol=0.01)


def test_read_raw_keeps_the_partitions_within_the_uniform_slab(mrd_path):
    sequence = Sequence([20] * 24, 12, 3, pulse="ideal", uniform_slab_mm=16)
    write_stack(mrd_path, np.ones(24), [30, -20, 5])
    raw = read_raw(mrd_path, sequence)
    assert len(raw) == 3
    np.testing.assert_allclose(locate_peak_mm(raw), [30, -20, 5], atol=0.01)
    with pytest.raises(ValueError, match=r"slices = 0 lies outside the central 16 mm.*Use 2 to 4"):
        read_raw(mrd_path, sequence, slices=[0, 3])
