"""Run a trained network on many signals, in blocks of bounded memory."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from epgnet._compiler import cuda
from epgnet._compiler.jit import create_progress_bar, map_in_parallel
from epgnet._utils import linalg
from epgnet._utils.types import Array, Float32Array
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence
from epgnet.surrogate.architecture import MAX_WIDTH, get_gru_widths
from epgnet.surrogate.batch import SignalBatch
from epgnet.surrogate.coarse_epg import count_coarse_signals
from epgnet.surrogate.encoding import InputBlock
from epgnet.surrogate.kernels.runner import NetworkRunner, pad_weights
from epgnet.surrogate.model import Model
from epgnet.tissues import Tissues

#: The size of a thread's buffers. Larger ones need fewer Python calls, and more cache and memory.
_SIGNALS_PER_BLOCK = 16
_EVENTS_PER_CALL = 2048
#: Coarse signals take more memory than the result, so one job simulates only this many tissues x pulses.
#: The CPU runs a job on each core. A GPU runs one at a time, and needs thousands of tissues to be busy.
_COARSE_SAMPLES_PER_CPU_JOB = 2**18
_COARSE_SAMPLES_PER_GPU_JOB = 2**22
#: The difference between the devices that float32 rounding explains, relative to the largest value.
_GPU_SELF_TEST_TOLERANCE = 5e-5

#: The arguments of one `SignalBatch`: a view of the result, the sequences by their index, and the tissues.
type _Job = tuple[Array, Mapping[int, Sequence], Tissues]


def predict_outputs(
    out: Array,
    model: Model,
    sequences: Mapping[int, Sequence],
    tissues: Tissues,
    progress: bool,
    device: str = "cpu",
) -> None:
    """Predict the first outputs of a network. Neither its domain nor its accuracy is checked.

    Args:
        out: The array to fill, (sequences, outputs, tissues, samples).
        model: The network.
        sequences: The sequences by their index in `out`. Their sampled pulses, and the indices of their
            preparations, must be equal.
        tissues: Flattened tissues.
        progress: Show a progress bar.
        device: `"cpu"`, `"cuda"` or `"auto"`.
    """
    if try_predict_on_gpu(out, model, sequences, tissues, progress, device):
        return
    jobs = _split_into_jobs((out, sequences, tissues), model, _COARSE_SAMPLES_PER_CPU_JOB)
    if len(jobs) == 1:
        _run_job_on_cpu(model, jobs[0], progress)
        return
    with create_progress_bar("Surrogate", len(sequences) * tissues.size, "signal", progress) as progress_bar:
        for finished_count in map_in_parallel(partial(_run_job_on_cpu, model), jobs):
            progress_bar.update(finished_count)


def _split_into_jobs(job: _Job, model: Model, max_coarse_sample_count: int) -> list[_Job]:
    """Split a residual network's `job` into those of one sequence and a slice of the tissues."""
    if not model.domain.preparations:
        return [job]
    out, sequences, tissues = job
    return [
        (out[:, :, block], {index: sequence}, tissues.take(block))
        for index, sequence in sequences.items()
        for block in linalg.split_into_blocks(tissues.size, len(sequence), max_coarse_sample_count)
    ]


def _run_job_on_cpu(model: Model, job: _Job, progress: bool = False) -> int:
    """Run `job`, and return its number of signals."""
    out, sequences, tissues = job
    batch = SignalBatch.from_sequences(out, model.domain, sequences, tissues, "cpu")
    run_network_in_blocks(model, batch.signal_count, batch.read_block, batch.write_channels, progress)
    return batch.signal_count


def run_network_in_blocks(
    model: Model,
    signal_count: int,
    read_block: Callable[[slice], InputBlock],
    write_channels: Callable[[slice, Float32Array], None],
    progress: bool,
) -> None:
    """Pass signals through the network on all CPU cores.

    Args:
        model: The network.
        signal_count: The number of signals.
        read_block: Returns the events and tissues for a slice of the signals.
        write_channels: Receives that slice, and its channels (channels, events, signals).
        progress: Show a progress bar.
    """
    padded_weights = pad_weights(model.weights)
    thread_state = threading.local()

    def run_block(start: int) -> int:
        signals = slice(start, min(start + _SIGNALS_PER_BLOCK, signal_count))
        block = read_block(signals)
        inputs = block.encode_inputs()
        if not hasattr(thread_state, "runner"):
            thread_state.runner = NetworkRunner(
                padded_weights, min(len(inputs), _EVENTS_PER_CALL), min(signal_count, _SIGNALS_PER_BLOCK)
            )
        coefficients = np.empty((*inputs.shape[:2], padded_weights[-1].size), np.float32)
        for first_event in range(0, len(inputs), _EVENTS_PER_CALL):
            events = slice(first_event, first_event + _EVENTS_PER_CALL)
            coefficients[events] = thread_state.runner.run_forward(
                padded_weights, inputs[events], resume=first_event > 0
            )
        write_channels(signals, block.decode_channels(coefficients, model.channel_count))
        return signals.stop - start

    with create_progress_bar("Surrogate", signal_count, "signal", progress) as progress_bar:
        for finished_count in map_in_parallel(run_block, range(0, signal_count, _SIGNALS_PER_BLOCK)):
            progress_bar.update(finished_count)


def try_predict_on_gpu(
    out: Array,
    model: Model,
    sequences: Mapping[int, Sequence],
    tissues: Tissues,
    progress: bool,
    device: str,
    projection: Array | None = None,
) -> bool:
    """Do `predict_outputs` on a GPU, if `device` selects one.

    Args:
        out: The array to fill, (sequences, outputs, tissues, samples or width).
        model: The network.
        sequences: As for `predict_outputs`.
        tissues: Flattened tissues.
        progress: Show a progress bar.
        device: `"cpu"`, `"cuda"` or `"auto"`. A residual network's coarse EPG gets the same choice.
        projection: If given, `out` gets each signal's product with this matrix, (samples, width).

    Returns:
        Whether `out` is filled.
    """
    width = max(get_gru_widths(model.weights))
    if width > MAX_WIDTH:
        return False
    signal_count = len(sequences) * tissues.size

    def count_work() -> cuda.Workload:
        pulse_count = max(map(len, sequences.values()))
        operations_per_signal = pulse_count * model.parameter_count
        coarse_size = count_coarse_signals(model.domain) * model.domain.output_count
        coarse_bytes = signal_count * pulse_count * coarse_size * np.dtype(np.float32).itemsize
        job_count = len(sequences) if coarse_size else 1
        return cuda.Workload(
            operation_count=operations_per_signal * signal_count,
            serial_operation_count=job_count * operations_per_signal / width,  # each unit has a thread
            copied_bytes=out[0].nbytes * len(sequences) + coarse_bytes,
            launch_count=job_count,
        )

    def run_jobs() -> None:
        from epgnet.surrogate.kernels.launch import GpuNetwork

        network = GpuNetwork(model, projection)
        jobs = _split_into_jobs((out, sequences, tissues), model, _COARSE_SAMPLES_PER_GPU_JOB)
        with create_progress_bar("Surrogate", signal_count, "signal", progress) as progress_bar:
            for job_out, job_sequences, job_tissues in jobs:
                batch = SignalBatch.from_sequences(job_out, model.domain, job_sequences, job_tissues, device)
                for finished_count in network.predict_batch(batch):
                    progress_bar.update(finished_count)

    sizes = f"width={width}, input_count={len(model.weights[0])}, channel_count={model.channel_count}"
    self_tests = {f"GRU({sizes})": partial(_run_gpu_self_test, model)}
    return cuda.try_run_on_gpu(device, self_tests, count_work, run_jobs)


def _run_gpu_self_test(model: Model) -> bool:
    """Return whether the CUDA kernel agrees with the CPU on a few events, for more than one thread block."""
    from epgnet.surrogate.kernels.launch import GpuNetwork

    network = GpuNetwork(model)
    sequence = Sequence([10, 40, 25], [12, 9, 14], 4, 20, pulse=Pulse.ideal(), sampled=[True, False, True])
    ramp = np.linspace(0, 1, network.signals_per_block + 1)
    values = {"t1_ms": 300 + 1700 * ramp, "t2_ms": 40 + 160 * ramp, "b1": 1 - 0.3 * ramp}
    if model.domain.pool_parameters:
        sequence = sequence.replace(pulse=Pulse.gaussian())  # a bound pool needs a pulse with a duration
        values |= {"bound_fraction": 0.05 + 0.1 * ramp, "exchange_per_s": 20 + 20 * ramp}
    tissues = Tissues.from_arguments(**values).broadcast()
    dtype = np.float32 if model.pulse.is_real else np.complex64
    actual, expected = np.empty((2, 1, model.domain.output_count, tissues.size, sequence.n_samples), dtype)
    list(
        network.predict_batch(SignalBatch.from_sequences(actual, model.domain, {0: sequence}, tissues, "cpu"))
    )
    predict_outputs(expected, model, {0: sequence}, tissues, progress=False)
    return bool(np.abs(actual - expected).max() <= _GPU_SELF_TEST_TOLERANCE * np.abs(expected).max())
