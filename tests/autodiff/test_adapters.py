"""`simulate_signal` in each framework, against central differences."""

from functools import cache

import numpy as np
import pytest
from helpers import compute_relative_error

from epgnet import EPG, Sequence, trains
from epgnet.autodiff import simulate_signal

pytestmark = pytest.mark.slow

SEQUENCE = Sequence(trains.lobes([35, 60], 16), 12, 3, ti_ms=20, pulse="ideal")
#: The shapes broadcast to (2, 3), and `tr_ms` to the pulses.
REAL_VALUES = {
    "t1_ms": np.array([[300.0], [900]]),
    "t2_ms": np.array([40.0, 80, 200]),
    "b1": np.array(0.9),
    "flip_deg": SEQUENCE.flip_deg + 5,
    "tr_ms": np.array(11.0),
}
COMPLEX_VALUES = REAL_VALUES | {"b0_hz": np.array([[30.0, -20, 55]]), "tr_ms": np.linspace(10, 14, 16)}
TARGET = (np.random.default_rng(0).normal(size=(2, 3, 16, 2)) @ [0.1, 0.1j]).astype(np.complex64)


class RecordingSimulator:
    """EPG, with a log of the derivatives that each call requests."""

    def __init__(self):
        self.requests = []

    def simulate(self, sequence, t1_ms, t2_ms, b1=1.0, derivatives=False, **others):
        self.requests.append(derivatives)
        return EPG().simulate(sequence, t1_ms, t2_ms, b1, derivatives, **others)


class TensorFlow:
    def __init__(self):
        self.module = pytest.importorskip("tensorflow")
        self.convert = self.module.constant
        self.sum = self.module.reduce_sum
        self.compile = self.module.function

    def build_gradient(self, compute_cost):
        def compute_gradient(tensors):
            with self.module.GradientTape() as tape:
                tape.watch(tensors)
                cost = compute_cost(tensors)
            return tape.gradient(cost, tensors)

        return compute_gradient


class PyTorch:
    def __init__(self):
        self.module = pytest.importorskip("torch")
        self.convert = self.module.tensor
        self.sum = self.module.sum

    def build_gradient(self, compute_cost):
        def compute_gradient(tensors):
            leaves = [tensor.requires_grad_() for tensor in tensors.values()]
            gradients = self.module.autograd.grad(compute_cost(tensors), leaves, create_graph=True)
            return dict(zip(tensors, gradients, strict=True))

        return compute_gradient


class Jax:
    def __init__(self):
        self.module = pytest.importorskip("jax")
        self.convert = self.module.numpy.asarray
        self.sum = self.module.numpy.sum
        self.compile = self.module.jit
        self.build_gradient = self.module.grad


@pytest.fixture(params=[TensorFlow, PyTorch, Jax])
def framework(request):
    return request.param()


def convert_to_array(tensor):
    return np.asarray(tensor.detach() if hasattr(tensor, "detach") else tensor)


def select_case(is_complex):
    return (COMPLEX_VALUES, TARGET) if is_complex else (REAL_VALUES, TARGET.real.copy())


@cache
def compute_central_differences(is_complex):
    """Return the gradients of the squared distance from the target, by name."""
    values, target = select_case(is_complex)

    def compute_cost(name, step):
        tissue = values | {name: values[name] + step}
        sequence = SEQUENCE.replace(flip_deg=tissue.pop("flip_deg"), tr_ms=tissue.pop("tr_ms"))
        return np.sum(np.abs(EPG().simulate(sequence, **tissue).signal.astype(complex) - target) ** 2)

    gradients = {}
    for name, value in values.items():
        step_size = 0.005 * np.abs(value).mean()
        steps = step_size * np.eye(value.size).reshape(value.size, *value.shape)
        differences = [compute_cost(name, step) - compute_cost(name, -step) for step in steps]
        gradients[name] = np.reshape(differences, value.shape) / (2 * step_size)
    return gradients


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize(
    ("create_framework", "compiled_part"),
    [
        (TensorFlow, None),
        (TensorFlow, "cost"),
        (TensorFlow, "gradient"),
        (PyTorch, None),
        (Jax, None),
        (Jax, "cost"),
        (Jax, "gradient"),
    ],
)
def test_gradients_match_central_differences(create_framework, compiled_part, is_complex):
    framework = create_framework()
    values, target = select_case(is_complex)

    def compute_cost(tensors):
        signal = simulate_signal(SEQUENCE, EPG(), **tensors)
        assert tuple(signal.shape) == (2, 3, 16)
        return framework.sum(abs(signal - framework.convert(target)) ** 2)

    compute_gradient = framework.build_gradient(
        framework.compile(compute_cost) if compiled_part == "cost" else compute_cost
    )
    if compiled_part == "gradient":
        compute_gradient = framework.compile(compute_gradient)
    gradients = compute_gradient({name: framework.convert(value) for name, value in values.items()})
    for name, expected in compute_central_differences(is_complex).items():
        actual = convert_to_array(gradients[name])
        assert actual.shape == expected.shape
        assert compute_relative_error(actual, expected, axis=None) < 0.01, name


def test_only_needed_derivatives_are_simulated(framework):
    simulator = RecordingSimulator()
    # The simulator has no gradient for flip_deg, so a request for that would raise an error.
    fixed = {"b1": framework.convert(0.9), "flip_deg": framework.convert(30)}

    def compute_cost(tensors):
        return framework.sum(simulate_signal(SEQUENCE, simulator, 900, **tensors, **fixed))

    framework.build_gradient(compute_cost)({"t2_ms": framework.convert(80.0)})
    assert simulator.requests == [False, ("t2_ms",)]


def test_second_derivative_raises(framework):
    compute_gradient = framework.build_gradient(
        lambda tensors: framework.sum(simulate_signal(SEQUENCE, EPG(), 900, **tensors))
    )
    compute_second = framework.build_gradient(lambda tensors: compute_gradient(tensors)["t2_ms"])
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        compute_second({"t2_ms": framework.convert(80.0)})


@pytest.mark.parametrize(
    ("create_value", "message"),
    [
        (lambda convert: convert([80.0, -5.0]), r"t2_ms\[1\] = -5 is outside"),
        (lambda convert: convert(80 + 1j), "t2_ms must hold real numbers"),
        (lambda convert: convert([80.0] * 3), "Shapes do not broadcast"),
        (lambda convert: [convert(80.0), convert(90.0)], "t2_ms is a list of tensors"),
    ],
)
def test_invalid_tensor_raises_value_error(framework, create_value, message):
    with pytest.raises(ValueError, match=message):
        simulate_signal(SEQUENCE, EPG(), [900, 1400], create_value(framework.convert))


def test_tensors_of_two_frameworks_raise():
    with pytest.raises(ValueError, match="t1_ms is from torch, t2_ms is from jax"):
        simulate_signal(SEQUENCE, EPG(), PyTorch().convert(900.0), Jax().convert(80.0))


def compute_t2_gradient(t2_ms):
    """Return the derivative of the sum of each signal, from the simulator alone."""
    return EPG().simulate(SEQUENCE, 900, t2_ms, derivatives="t2_ms").derivative("t2_ms").sum(axis=-1)


def test_tf_function_takes_unknown_batch_size_and_persistent_tape():
    tf = pytest.importorskip("tensorflow")

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def simulate(t2_ms):
        signal = simulate_signal(SEQUENCE, EPG(), 900, t2_ms)
        assert signal.shape.as_list() == [None, 16]
        return signal

    t2_ms = tf.Variable([60.0, 90.0])
    with tf.GradientTape(persistent=True) as tape:
        signal = simulate(t2_ms)
    np.testing.assert_allclose(tape.gradient(signal, t2_ms), compute_t2_gradient([60, 90]), rtol=1e-4)


def test_keras_variable_gets_gradient():
    tf = pytest.importorskip("tensorflow")
    t2_ms = pytest.importorskip("keras").Variable([60.0, 90.0])
    with tf.GradientTape() as tape:
        signal = simulate_signal(SEQUENCE, EPG(), 900, t2_ms)
    np.testing.assert_allclose(tape.gradient(signal, t2_ms), compute_t2_gradient([60, 90]), rtol=1e-4)


def test_jax_vmap_gives_each_gradient():
    jax = pytest.importorskip("jax")
    compute_gradient = jax.grad(lambda t2_ms: simulate_signal(SEQUENCE, EPG(), 900, t2_ms).sum())
    actual = jax.jit(jax.vmap(compute_gradient))(jax.numpy.array([60.0, 90.0]))
    np.testing.assert_allclose(actual, compute_t2_gradient([60, 90]), rtol=1e-4)


def test_torch_func_grad_keeps_dtype():
    torch = pytest.importorskip("torch")
    compute_gradient = torch.func.grad(lambda t2_ms: simulate_signal(SEQUENCE, EPG(), 900, t2_ms).sum())
    actual = compute_gradient(torch.tensor([60, 90], dtype=torch.bfloat16))
    assert actual.dtype == torch.bfloat16
    np.testing.assert_allclose(actual.float(), compute_t2_gradient([60, 90]), rtol=0.01)
