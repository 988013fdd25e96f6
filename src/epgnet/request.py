"""The validation of a simulation's arguments, and the allocation of its result."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.memory import check_memory
from epgnet._utils.types import Array
from epgnet.parameters import validate_parameter_names
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Derivatives, Sequences, Signals
from epgnet.tissues import Tissues

#: An allowance for the parameter values that are kept beside each signal.
_TISSUE_BYTES = 64


def has_real_signals(sequence: Sequence, tissues: Tissues, derivative_names: Iterable[str] = ()) -> bool:
    """Determine whether a simulation's outputs are real.

    Args:
        sequence: The sequence.
        tissues: The tissues.
        derivative_names: The parameters to differentiate for.

    Returns:
        False if the sequence, off-resonance or the derivative for it makes an output complex.
    """
    return sequence.is_real and "b0_hz" not in (*tissues.extras, *derivative_names)


def check_result_size(
    sequence: Sequence,
    signal_count: int,
    output_count: int = 1,
    sample_count: int | None = None,
    remedy: str = "use fewer at a time",
    is_real: bool = True,
) -> None:
    """Check that single-precision signals fit in memory, before they are allocated.

    Args:
        sequence: The sequence.
        signal_count: The number of signals.
        output_count: The number of arrays of that size, such as the signal and each derivative.
        sample_count: The length of a signal; `sequence.n_samples` by default.
        remedy: The end of the error message.
        is_real: False if the signals are complex even for a real sequence.

    Raises:
        ValueError: If they exceed `MAX_RESULT_BYTES` or the free memory.
    """
    sample_count = sample_count or sequence.n_samples
    dtype = np.dtype(np.float32 if is_real and sequence.is_real else np.complex64)
    byte_count = signal_count * (output_count * sample_count * dtype.itemsize + _TISSUE_BYTES)
    subject = f"t1_ms, t2_ms and b1 give {signal_count:,} signals of {sample_count:,} values"
    check_memory(byte_count, subject, remedy)


class Request(NamedTuple):
    """The validated arguments of `simulate`, and its allocated result.

    Attributes:
        sequences: One or more sequences.
        tissues: The tissues, flattened.
        out: The array to fill, (sequences, outputs, tissues, samples).
        signals: The result to return, which views `out`.
        derivative_names: The parameters whose derivatives follow the signal among the outputs.
    """

    sequences: tuple[Sequence, ...]
    tissues: Tissues
    out: Array
    signals: Signals
    derivative_names: tuple[str, ...]


def validate_sequences(raw_sequences: Sequences) -> tuple[Sequence, ...]:
    """Validate a user's `sequence` argument.

    Args:
        raw_sequences: A sequence, or a list or tuple of them.

    Returns:
        One or more sequences.

    Raises:
        ValueError: If an item is not a `Sequence`, or their signals differ in length or dtype.
    """
    sequences: tuple[Any, ...] = (raw_sequences,)
    if isinstance(raw_sequences, list | tuple) and raw_sequences:
        sequences = tuple(raw_sequences)
    for index, sequence in enumerate(sequences):
        name = f"sequence[{index}]" if len(sequences) > 1 else "sequence"
        validation.check_type(name, sequence, Sequence, SEQUENCE_EXAMPLE)
    descriptions = [_describe_samples(sequence) for sequence in sequences]
    for index, description in enumerate(descriptions):
        if description != descriptions[0]:
            raise ValueError(
                f"sequence[{index}] gives {description}, and sequence[0] {descriptions[0]}. "
                "Use separate calls."
            )
    return sequences


def _describe_samples(sequence: Sequence) -> str:
    """Return the length and type of a sequence's signals, as in `300 real samples`."""
    return f"{sequence.n_samples:,} {'real' if sequence.is_real else 'complex'} samples"


def build_request(
    sequence: Sequences,
    t1_ms: ArrayLike,
    t2_ms: ArrayLike,
    b1: ArrayLike,
    derivatives: Derivatives,
    **others: ArrayLike,
) -> Request:
    """Validate the arguments of `Simulator.simulate`, and allocate its result.

    Args:
        sequence: A sequence, or a batch of them.
        t1_ms: The longitudinal relaxation times.
        t2_ms: The transverse relaxation times.
        b1: The factors on every flip angle.
        derivatives: The parameters to differentiate for, or True for T1 and T2.
        others: Further tissue parameters.

    Returns:
        The request, whose `out` is uninitialised.

    Raises:
        ValueError: If an argument is invalid, or the result does not fit in memory.
    """
    sequences = validate_sequences(sequence)
    derivative_names = validate_parameter_names("derivatives", derivatives)
    tissues = Tissues.from_arguments(t1_ms, t2_ms, b1, **others).broadcast()
    output_count = 1 + len(derivative_names)
    sample_count = sequences[0].n_samples
    is_real = has_real_signals(sequences[0], tissues, derivative_names)
    check_result_size(sequences[0], len(sequences) * tissues.size, output_count, is_real=is_real)

    dtype = np.float32 if is_real else np.complex64
    out = np.empty((len(sequences), output_count, tissues.size, sample_count), dtype)
    unflattened = out.reshape(len(sequences), output_count, *tissues.shape, sample_count)
    stack = unflattened[0] if isinstance(sequence, Sequence) else unflattened.swapaxes(0, 1)
    signals = Signals.of(stack, derivative_names, tissues)
    return Request(sequences, tissues.flatten(), out, signals, derivative_names)
