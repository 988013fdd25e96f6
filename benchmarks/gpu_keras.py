"""Parts of gpu.py that use Keras: the network's layers, as the paper ran them, and training."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from gpu_timings import IS_REHEARSAL, SETTINGS
from jobs import JOBS
from problems import Array, build_dictionary, build_paper_sequence, vary_sequence
from simulation_tasks import UNCHECKED_NETWORK, Workload
from timing import Row, Task, round_significant, time_call, time_job

import epgnet
from epgnet.surrogate import data
from epgnet.surrogate.architecture import WIDTHS_BY_SIZE
from epgnet.surrogate.batch import SignalBatch
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.training.initial_weights import create_initial_weights
from epgnet.tissues import Tissues

#: In the order in which they are tried. Keras runs a GRU in cuDNN on the first two.
BACKENDS = "tensorflow torch jax"
#: The signals that Keras takes at a time: a quarter of the dictionary, which fits the memory of a T4.
SIGNALS_PER_CALL = 1953
TRAINING_EXAMPLE_COUNT = 16
#: The steps to take with each recipe.
STEP_COUNTS = {"scratch": 100, "paper": 50}
REHEARSAL_STEP_COUNTS = {"paper": 10}


def select_backend() -> str:
    """Return the first backend that has a GPU. Keras cannot switch, so each attempt restarts this process."""
    names = [name for name in os.environ.get("BACKENDS", BACKENDS).split() if find_spec(name)]
    if not names:
        sys.exit("No Keras backend detects the GPU.")
    os.environ.update(KERAS_BACKEND=names[0], BACKENDS=" ".join(names[1:]))

    from epgnet.surrogate.network.keras_model import has_gpu

    if not (has_gpu() or IS_REHEARSAL):
        print(f"{names[0]} does not detect the GPU.", flush=True)
        os.execv(sys.executable, sys.orig_argv)
    return names[0]


def create_layers_task(backend: str) -> Task:
    """Return the task that times only Keras's layers on the paper's dictionary.

    It leaves out the encoding, the decoding and nearly all copies, so it is a lower bound for Keras.
    """
    import keras

    from epgnet.surrogate.network.keras_model import Network

    workload = Workload(build_dictionary(SETTINGS), SETTINGS)
    sequence = vary_sequence(workload.sequence, 1)
    model = epgnet.Surrogate().model(sequence.pulse)
    layers = Network(model.weights).stack
    last_step_layers = keras.Sequential([layers, keras.layers.Lambda(lambda outputs: outputs[:, -1])])
    for keras_model in (layers, last_step_layers):
        keras_model.compile(jit_compile=backend == "jax")  # in TensorFlow, XLA excludes cuDNN

    def create_batch(tissue_arrays: dict[str, Array]) -> SignalBatch:
        tissues = Tissues.from_arguments(**tissue_arrays).broadcast()
        out = np.empty((1, 1, tissues.size, sequence.n_samples), np.float32)
        return SignalBatch.from_sequences(out, model.domain, {0: sequence}, tissues, "cpu")

    batch = create_batch(workload.tissues)
    inputs = []
    for start in range(0, batch.signal_count, SIGNALS_PER_CALL):
        block = batch.read_block(slice(start, min(start + SIGNALS_PER_CALL, batch.signal_count)))
        inputs.append(keras.ops.convert_to_tensor(block.encode_inputs().swapaxes(0, 1)))

    def run_layers() -> list[Array]:
        return [last_step_layers.predict_on_batch(tensor) for tensor in inputs]

    def measure_error(_: object) -> Row:
        checked_batch = create_batch(workload.checked_tissues)
        signals = slice(0, checked_batch.signal_count)
        block = checked_batch.read_block(signals)
        coefficients = layers.predict_on_batch(block.encode_inputs().swapaxes(0, 1)).swapaxes(0, 1)
        checked_batch.write_channels(signals, block.decode_channels(coefficients, model.channel_count))
        return workload.compare_outputs(checked_batch.out[0])

    return Task(lambda _: run_layers, measure_error, run_layers, f"on {backend}", is_first_call=False)


def time_layers() -> Iterator[Row]:
    """Yield the row of Keras's layers, to compare with that of the unchecked network."""
    task = create_layers_task(select_backend())
    simulators = (f"{UNCHECKED_NETWORK}, Keras layers only",)
    job = JOBS["dictionary/slice"]._replace(simulators=simulators, create_task=lambda *_: task)
    yield from time_job(job, SETTINGS)


def time_training() -> Iterator[Row]:
    """Train from random weights on a few examples, with our recipe and the paper's. The loss must fall."""
    backend = select_backend()

    from epgnet.surrogate.training.trainer import Trainer

    sequence = build_paper_sequence(SETTINGS)
    example_count = SETTINGS.select_size(TRAINING_EXAMPLE_COUNT, 4)
    with TemporaryDirectory() as directory, patch.dict(os.environ, EPGNET_CACHE=directory):
        examples = data.generate(sequence.pulse, example_count, domain="paper", pulses=len(sequence))
    domain = Domain.from_name("paper", sequence.pulse)
    for name, step_count in (REHEARSAL_STEP_COUNTS if IS_REHEARSAL else STEP_COUNTS).items():
        recipe = epgnet.Recipe.preset(name, steps=step_count)
        weights = create_initial_weights(sequence.pulse, WIDTHS_BY_SIZE["paper"], recipe, domain, None, 0)
        indices = np.arange(recipe.batch) % len(examples)
        trainer = Trainer(weights, recipe, domain)
        take_step = partial(trainer.update_weights, examples.block(indices), examples.labels[indices])
        losses, times_s = np.transpose([time_call(take_step) for _ in range(step_count)])
        yield {
            "recipe": name,
            "backend": backend,
            "steps": step_count,
            "batch": recipe.batch,
            "first_s": round_significant(times_s[0]),
            "step_s": round_significant(times_s[1:].mean()),
            "first_loss": round_significant(losses[0]),
            "last_loss": round_significant(losses[-1]),
        }
        if not losses[-1] < losses[0]:
            sys.exit(f"With recipe {name!r}, the loss went from {losses[0]} to {losses[-1]}.")
