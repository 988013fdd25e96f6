"""The network's kernel on a GPU or in the simulator."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
from helpers import compute_relative_error, load_reference, stack_relaxation_outputs

from epgnet import Dictionary, Preparation, Pulse, Sequence, Surrogate, trains
from epgnet.fitting import compression
from epgnet.request import build_request
from epgnet.simulator import OutsideDomain
from epgnet.surrogate.architecture import GRU_COUNT, list_weight_shapes
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.encoding import BASIC_OUTPUT_COUNT, INPUT_COUNT, TERM_COUNT
from epgnet.surrogate.inference import predict_outputs
from epgnet.surrogate.kernels.formulas import NetworkConfig
from epgnet.surrogate.model import Model, count_components
from epgnet.surrogate.projection import project_signals_on_gpu
from epgnet.tissues import Tissues

pytestmark = pytest.mark.usefixtures("is_cuda_simulator")
LOBES = Sequence(trains.lobes([35, 60, 20], 300), 12, 3, 20, pulse="gaussian")
SHORT_SEQUENCE = Sequence(
    [8, 5, 50, 30],
    [10, 900, 12, 9],
    [3, 4, 2, 5],
    {0: 20, 2: 100},
    0,
    0.9,
    sampled=[1, 0, 1, 1],
    pulse="gaussian",
)


@pytest.fixture(scope="module")
def is_cuda_simulator(is_simulated):
    """Use a real GPU, or the CUDA simulator with blocks that are small enough for it."""
    from epgnet.surrogate.kernels import cuda

    cuda.get_kernel.cache_clear()  # the block sizes are compiled into each kernel
    with patch.multiple(cuda, THREADS_PER_BLOCK=32, SIGNALS_PER_TILE=2) if is_simulated else nullcontext():
        yield is_simulated
    cuda.get_kernel.cache_clear()


def create_random_model(width, pulse):
    rng = np.random.default_rng(0)
    coefficient_count = TERM_COUNT * BASIC_OUTPUT_COUNT * count_components(pulse)
    shapes = list_weight_shapes(INPUT_COUNT, (width,) * GRU_COUNT, coefficient_count)
    weights = [rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes]
    return Model(weights, pulse, Domain(), {})


def simulate_outputs(device, sequence, tissues, size="paper"):
    return stack_relaxation_outputs(Surrogate(size, device).simulate(sequence, *tissues, derivatives=True))


def assert_gpu_matches_cpu(model, sequences, t1_ms, derivatives):
    b1 = np.linspace(0.8, 1.1, len(t1_ms))
    reversed_sequences = dict(reversed(list(enumerate(sequences))))
    results = []
    for device in ("cuda", "cpu"):
        _, tissues, out, *_ = build_request(sequences, t1_ms, 70, b1, derivatives)
        predict_outputs(out, model, reversed_sequences, tissues, progress=False, device=device)
        results.append(out)
    assert compute_relative_error(*results).max() < 5e-5


@pytest.mark.parametrize("size", ["paper", "large"])
@pytest.mark.parametrize("name", ["lobes_gaussian", "varying_gaussian", "segmented_sinc"])
def test_gpu_matches_complete_references(is_cuda_simulator, name, size):
    if is_cuda_simulator:
        pytest.skip("needs a real GPU")
    sequence, tissues, expected = load_reference(name)
    actual = simulate_outputs("cuda", sequence, tissues, size)
    assert compute_relative_error(actual[0], expected[0], axis=None) < 0.01
    assert compute_relative_error(actual, simulate_outputs("cpu", sequence, tissues, size)).max() < 1e-4


def test_gpu_matches_the_first_samples_of_a_reference():
    sequence, tissues, expected = load_reference("varying_gaussian")
    sequence = sequence.replace(sampled=np.arange(len(sequence)) < 20)
    tissues = np.array(tissues)[:, :2]
    actual = simulate_outputs("cuda", sequence, tissues)
    assert compute_relative_error(actual[0], expected[0, :2, :20], axis=None) < 0.01
    assert compute_relative_error(actual, simulate_outputs("cpu", sequence, tissues)).max() < 5e-5


def test_gpu_runs_a_loaded_complex_network_of_any_width(tmp_path):
    pulse = Pulse([0.5 - 0.3j, 1, 0.6 + 0.5j], 2, 2)
    create_random_model(5, pulse).save(tmp_path / "network.npz")
    surrogate = Surrogate.load(tmp_path / "network.npz", device="cuda")
    assert surrogate.device == "cuda"
    sequences = [SHORT_SEQUENCE.replace(pulse=pulse)]
    assert_gpu_matches_cpu(surrogate.model(pulse), sequences, [400, 900, 2000], True)


@pytest.mark.parametrize(("batch_bytes", "expected_launch_count"), [(10**6, 1), (400, 2), (50, 6)])
def test_gpu_splits_sequences_into_batches_that_fit(
    launches, monkeypatch, batch_bytes, expected_launch_count
):
    model = create_random_model(16, SHORT_SEQUENCE.pulse)
    assert_gpu_matches_cpu(model, [SHORT_SEQUENCE], [900], False)
    monkeypatch.setattr("epgnet._compiler.cuda.runtime.BATCH_BYTES", batch_bytes)
    launches.clear()
    sequences = [SHORT_SEQUENCE, SHORT_SEQUENCE.replace(flip_deg=20), SHORT_SEQUENCE.replace(tr_ms=11)]
    assert_gpu_matches_cpu(model, sequences, [400, 900, 2000], False)
    assert len(launches) == expected_launch_count


@pytest.mark.parametrize("width", [48, 100, 256])
def test_gpu_matches_cpu_for_wide_networks(is_cuda_simulator, width):
    if is_cuda_simulator and width > 48:
        pytest.skip("needs a real GPU")
    assert_gpu_matches_cpu(create_random_model(width, SHORT_SEQUENCE.pulse), [SHORT_SEQUENCE], [900], True)


def test_gpu_is_not_used_above_the_maximum_width(launches):
    assert_gpu_matches_cpu(create_random_model(257, SHORT_SEQUENCE.pulse), [SHORT_SEQUENCE], [900], True)
    assert not launches


def test_gpu_jobs_reuse_the_kernel_compiled_for_the_self_test(is_cuda_simulator):
    if is_cuda_simulator:
        pytest.skip("needs a real GPU")
    from epgnet.surrogate.kernels.cuda import get_kernel

    Surrogate(device="cuda").simulate(LOBES, 900, 80)
    Surrogate(device="cuda").simulate([LOBES, LOBES], [900, 1200], 80, derivatives=True)
    assert len(get_kernel(NetworkConfig.from_model(Surrogate().model(LOBES.pulse))).overloads) == 1


@pytest.mark.parametrize(
    ("kind", "others", "derivatives"),
    [
        ("prepared", {}, True),
        (
            "transfer",
            {"bound_fraction": [0.05, 0.1, 0.15], "exchange_per_s": 30, "bound_t1_ms": [600, 800, 1000]},
            ["t1_ms", "t2_ms", "bound_fraction"],
        ),
    ],
)
def test_gpu_runs_coarse_epg_and_gru_of_residual_network(kind, others, derivatives, launches, monkeypatch):
    sequence = SHORT_SEQUENCE.replace(pulse=Pulse.sinc(), preparations={3: Preparation.t2(40, 10)})
    sequences = [sequence, sequence.replace(flip_deg=25)]
    model = Surrogate().model(sequence.pulse, kind)
    monkeypatch.setattr("epgnet.surrogate.inference._COARSE_SAMPLES_PER_GPU_JOB", 2 * len(sequence))
    results = []
    for device in ("cuda", "cpu"):
        _, tissues, out, *_ = build_request(sequences, [400, 900, 2000], 70, 0.9, derivatives, **others)
        predict_outputs(out, model, dict(enumerate(sequences)), tissues, progress=False, device=device)
        results.append(out)
    assert np.abs(results[0] - results[1]).max() < 2e-5 * np.abs(results[1]).max()
    assert [name for name, *_ in launches[-3:]] == ["simulate_voxels", "sum_positions", "run_network"]


@pytest.mark.parametrize("pulse", [Pulse.gaussian(), Pulse([0.5 - 0.3j, 1, 0.6 + 0.5j], 2, 2)], ids=repr)
@pytest.mark.parametrize("factor", [1, 1 + 2j], ids=["real matrix", "complex matrix"])
def test_gpu_projection_matches_matrix_product(pulse, factor, copied_bytes):
    model = create_random_model(5, pulse)
    sequence = SHORT_SEQUENCE.replace(pulse=pulse)
    projection = np.random.default_rng(0).normal(size=(3, 2)) * [1, factor]
    _, tissues, signals, *_ = build_request(sequence, [400, 900, 2000], 70, 1, False)
    predict_outputs(signals, model, {0: sequence}, tissues, progress=False)
    actual = project_signals_on_gpu(
        model, sequence, tissues, projection, device="cuda", is_checked=False, progress=False
    )
    assert compute_relative_error(actual, signals[0] @ projection).max() < 5e-5
    assert copied_bytes[-1] == actual.nbytes


def test_compressed_dictionary_copies_only_its_sample_at_full_length(copied_bytes, monkeypatch):
    monkeypatch.setattr(compression, "_SAMPLE_VALUE_COUNT", 0)
    monkeypatch.setattr(compression, "_MIN_ATOMS_PER_DIMENSION", 1)
    monkeypatch.setattr(compression, "_RANK_MARGIN", 0)
    sequence = Sequence(np.linspace(20, 50, 6), 12, 3, 20, pulse="gaussian")
    grid = {"t1_ms": [800, 900, 1000, 1100], "t2_ms": [60, 80], "rank": 2}
    Surrogate(device="cuda").simulate(sequence, 900, 80)  # the self-test
    copied_bytes.clear()
    actual = Dictionary.simulate(sequence, Surrogate(device="cuda"), **grid)
    assert copied_bytes == [4 * 6 * 4, 4 * 4 * 4]  # float32: four atoms of 6 samples, and four of width 4
    expected = Dictionary.simulate(sequence, Surrogate(device="cpu"), **grid)
    assert compute_relative_error(actual.atoms @ actual.basis, expected.atoms @ expected.basis).max() < 1e-4


def test_gpu_projection_keeps_the_accuracy_check(tmp_path):
    create_random_model(5, SHORT_SEQUENCE.pulse).save(tmp_path / "network.npz")
    surrogate = Surrogate.load(tmp_path / "network.npz", device="cuda")
    sequence = Sequence([20, 30, 40], 12, 3, pulse="gaussian")
    arguments = (sequence, Tissues.from_arguments([900], 80).broadcast(), (), np.eye(3)[:, 1:])
    assert surrogate.unchecked().simulate_projected(*arguments).shape == (1, 1, 2)
    with pytest.raises(OutsideDomain, match="off EPG"):
        surrogate.simulate_projected(*arguments)


def test_gpu_returns_an_empty_result_for_no_tissues():
    assert Surrogate(device="cuda").simulate(LOBES, [], 80).signal.shape == (0, 300)
