"""EPG's GPU kernels at full size: on a GPU, or else compiled by plain Numba."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    REFERENCE_NAMES,
    assert_outputs_close,
    compute_relative_error,
    load_extended_reference,
    load_reference,
    simulate_isochromat_derivatives,
    stack_relaxation_outputs,
)

from epgnet import EPG, Dictionary, Preparation, Pulse, Sequence, read_sequence, trains
from epgnet.datasets import fetch
from epgnet.epg import execution
from epgnet.epg.plan import Planner
from epgnet.fitting import compression
from epgnet.parameters import PARAMETERS
from epgnet.simulator import stack_outputs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("full_size_gpu")]
IDEAL = Sequence(np.linspace(20, 150, 40), 10, 4, 20, pulse=Pulse.ideal())
WIDER_REFERENCES = sorted(
    path.stem for path in Path(__file__).parents[2].glob("support/brute_force/wider/*.npz")
)


def simulate_on_both_devices(sequence, *tissues, derivatives=False, **settings):
    return [
        stack_outputs(EPG(device=device, **settings).simulate(sequence, *tissues, derivatives=derivatives))
        for device in ("cuda", "cpu")
    ]


def count_launches(launches, kernel_name):
    return [name for name, *_ in launches].count(kernel_name)


@pytest.mark.parametrize("name", REFERENCE_NAMES)
@pytest.mark.parametrize("tolerance", [1e-3, 1e-4])
def test_gpu_meets_tolerance_on_references(name, tolerance):
    sequence, tissues, expected = load_reference(name)
    epg = EPG(tolerance, "cuda")
    assert_outputs_close(
        stack_outputs(epg.simulate(sequence, *tissues, derivatives=True)), expected, tolerance
    )
    assert compute_relative_error(epg.simulate(sequence, *tissues).signal, expected[0]).max() < tolerance


@pytest.mark.parametrize("name", WIDER_REFERENCES)
def test_gpu_meets_tolerance_on_wider_references(name, launches):
    sequence, tissues, arrays = load_extended_reference(name)
    derivative_names = [name for name in PARAMETERS if f"d_{name}" in arrays]
    signals = EPG(device="cuda").simulate(sequence, derivatives=derivative_names, **tissues)
    actual = np.stack([signals.signal, *map(signals.derivative, derivative_names)])
    assert_outputs_close(
        actual, np.stack([arrays["signal"], *(arrays[f"d_{name}"] for name in derivative_names)]), 1e-3
    )
    assert launches


@pytest.mark.parametrize(("name", "tolerance"), [("test_mrf", 0.005), ("test_cmrf", 0.01)])
def test_gpu_matches_bloch_references_of_published_pulseq_files(name, tolerance, launches):
    reference_path = Path(os.environ.get("EPGNET_REFERENCE", "absent"), "pulseq", f"{name}.npz")
    if not reference_path.exists():
        pytest.skip("EPGNET_REFERENCE does not name a directory with the Pulseq references")
    pulseq_scans = pytest.importorskip("pulseq_scans", reason="needs pypulseq")
    sequence = read_sequence(fetch(f"openmrf/{name}.seq"))
    tissues = dict(np.load(reference_path))
    expected = tissues.pop("signal")
    actual = EPG(device="cuda").simulate(sequence, **tissues).signal
    assert max(map(pulseq_scans.compute_misfit, actual, expected)) < tolerance
    assert launches


@pytest.mark.parametrize(
    "pulse", [Pulse([0.5 - 0.3j, 1, 0.6 + 0.5j], 2, 0.6), Pulse([1, 2, 1], 6, 0)], ids=repr
)
def test_gpu_matches_bloch_isochromats_for_every_sequence_feature(pulse):
    flips, trs, tes, phases = np.random.default_rng(1).uniform([-60, 9, 3.5, 0], [180, 14, 5, 360], (12, 4)).T
    sequence = Sequence(flips, trs, tes, {0: 15, 9: 400}, phases, 0.9, pulse, np.arange(12) % 4 != 3)
    signals = EPG(device="cuda", slice_points=32).simulate(sequence, 900, 80, 1.3, derivatives=True)
    assert_outputs_close(
        stack_relaxation_outputs(signals), simulate_isochromat_derivatives(sequence, 900, 80, 1.3), 1e-3
    )


@pytest.mark.parametrize(
    "sequence",
    [
        Sequence.spin_echo([150] * 6, 10, pulse="sinc", ti_ms=50),
        IDEAL.replace(preparations={0: Preparation([300, 200j], 4, 9), 9: Preparation.t2(30, 5)}),
    ],
    ids=["spin echo", "prepared"],
)
def test_gpu_matches_cpu_for_any_derivative(sequence, launches):
    arguments = {"b0_hz": 25, "derivatives": ["t2_ms", "b1", "b0_hz"]}
    actual, expected = (
        EPG(device=device, states=7, slice_points=2).simulate(sequence, 900, 80, 0.9, **arguments)
        for device in ("cuda", "cpu")
    )
    assert launches
    assert compute_relative_error(actual.signal, expected.signal) < 2e-5
    for name in arguments["derivatives"]:
        np.testing.assert_allclose(actual.slope(name), expected.slope(name), atol=2e-6)


@pytest.mark.parametrize("state_count", [1, 2, 5, 8, 9, 11])
@pytest.mark.parametrize("derivatives", [False, True])
def test_gpu_truncates_states_as_cpu_does(state_count, derivatives):
    actual, expected = simulate_on_both_devices(
        IDEAL, 3000, 1500, derivatives=derivatives, states=state_count
    )
    assert compute_relative_error(actual, expected).max() < 2e-5
    longer = EPG(device="cpu", states=state_count + 1).simulate(IDEAL, 3000, 1500, derivatives=derivatives)
    assert compute_relative_error(actual, stack_outputs(longer)).max() > 1e-4


def test_gpu_stretches_states_of_smooth_train(monkeypatch):
    jobs = []
    run_jobs = execution.run_jobs_on_gpu
    monkeypatch.setattr(execution, "run_jobs_on_gpu", lambda batch: (jobs.extend(batch), run_jobs(batch)))
    sequence = Sequence(trains.random_train("lobes", 1000, 70, 0), 10, 3, 20, pulse="sinc")
    actual, expected = simulate_on_both_devices(sequence, 3000, 1000)
    assert jobs[-1].resolution.stretch > 1
    assert compute_relative_error(actual, expected).max() < 2e-4


def test_searches_of_unlike_sequences_and_tissues_share_launches(launches):
    selective = IDEAL.replace(pulse=Pulse.gaussian(), sampled=np.arange(40) < 32)
    sequences = [selective, IDEAL.replace(sampled=np.arange(40) >= 8), selective.replace(tr_ms=15)]
    EPG(device="cuda").simulate(sequences, 900, 80)
    launches.clear()
    actual, expected = simulate_on_both_devices(sequences, 900, [10, 20], tolerance=0.01)
    assert compute_relative_error(actual, expected).max() < 2e-5
    assert (
        compute_relative_error(actual[0], EPG(1e-4, "cpu").simulate(sequences, 900, [10, 20]).signal).max()
        < 0.01
    )
    assert count_launches(launches, "simulate_voxels") <= 6


def test_signal_near_null_gets_its_own_search(monkeypatch):
    sequence = Sequence(np.full(4, 1.0), 10, 4, 400, pulse=Pulse.gaussian())
    t1_ms = [450, 500, 595, 700, 800]
    group_sizes = []
    plan_group = Planner.plan_group
    monkeypatch.setattr(
        Planner,
        "plan_group",
        lambda self, indices: group_sizes.append(indices.size) or plan_group(self, indices),
    )
    actual = EPG(0.01, "cuda").simulate(sequence, t1_ms, 10).signal
    assert group_sizes == [5, 3, 1]
    assert compute_relative_error(actual, EPG(1e-4, "cpu").simulate(sequence, t1_ms, 10).signal).max() < 0.01


def test_batches_fit_memory_limit(launches, monkeypatch):
    from epgnet._compiler.cuda import runtime

    EPG(device="cuda").simulate(IDEAL, 900, 80)
    launches.clear()
    batch_bytes = []
    allocate_array = runtime.allocate_array

    def record_allocation(*shape):
        batch_bytes.append(4 * np.prod(shape))
        return allocate_array(*shape)

    monkeypatch.setattr(runtime, "BATCH_BYTES", 100_000)
    monkeypatch.setattr(runtime, "allocate_array", record_allocation)
    actual, expected = simulate_on_both_devices(IDEAL, np.linspace(500, 900, 300), 80)
    assert compute_relative_error(actual, expected).max() < 2e-5
    assert count_launches(launches, "simulate_voxels") > 2
    assert np.reshape(batch_bytes, (-1, 3)).sum(axis=1).max() <= 100_000


def test_compressed_dictionary_copies_only_its_sample_at_full_length(copied_bytes, monkeypatch):
    monkeypatch.setattr(compression, "_SAMPLE_VALUE_COUNT", 0)
    sequence = Sequence(trains.lobes([35, 60], 300), 12, 3, 20, pulse="ideal")
    grid = {"t1_ms": np.geomspace(500, 2000, 30), "t2_ms": np.geomspace(30, 200, 20), "rank": 4}
    EPG(device="cuda").simulate(sequence, 900, 80)  # the self-test
    copied_bytes.clear()
    actual = Dictionary.simulate(sequence, EPG(device="cuda", states=20), **grid)
    width = compression.compute_intermediate_rank(4, 300)
    sampled_count = compression._MIN_ATOMS_PER_DIMENSION * width
    assert sum(copied_bytes) == 4 * (sampled_count * 300 + (600 - sampled_count) * width)
    expected = Dictionary.simulate(sequence, EPG(device="cpu", states=20), **grid)
    assert compute_relative_error(actual.atoms @ actual.basis, expected.atoms @ expected.basis).max() < 1e-4


def test_tissue_too_large_for_a_batch_runs_on_cpu(launches, monkeypatch):
    EPG(device="cuda").simulate(IDEAL, 900, 80)
    launches.clear()
    monkeypatch.setattr("epgnet._compiler.cuda.runtime.BATCH_BYTES", 1000)
    np.testing.assert_array_equal(*simulate_on_both_devices(IDEAL, [800, 900], 80))
    assert not launches


def test_gpu_keeps_echo_from_order_over_1000(launches):
    flips = np.zeros(2300)
    flips[[0, 1100]] = [90, 180]
    signal = EPG(device="cuda").simulate(Sequence(flips, 1, 0.5, pulse=Pulse.ideal()), 4000, 2000).signal
    assert signal[2200] == pytest.approx(-np.exp(-2200.5 / 2000), rel=1e-3)
    assert launches


def test_gpu_handles_no_tissues_and_no_excitation():
    assert EPG(device="cuda").simulate(IDEAL, [], 80).signal.shape == (0, 40)
    assert not stack_outputs(EPG(device="cuda").simulate(IDEAL, 900, 80, b1=0, derivatives=True)).any()
