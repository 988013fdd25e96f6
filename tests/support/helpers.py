"""Independent reference results, and the error measures that compare with them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from isochromats import simulate_with_derivatives

from epgnet import Preparation, Pulse, Sequence
from epgnet.parameters import PARAMETERS

#: Small scanner files, each of which is a regression test of a reader.
SAMPLE_FILES = Path(__file__).with_name("samples")
#: A file of each storage format version.
STORED_FILES = Path(__file__).with_name("stored")
BRUTE_FORCE_DIRECTORY = Path(__file__).with_name("brute_force")
#: The names that `load_reference` takes.
REFERENCE_NAMES = [
    "lobes_gaussian",
    "lobes_ideal",
    "rf_spoiled_sinc",
    "segmented_sinc",
    "varying_gaussian",
    "jiang_sinc",
    "brain_scan_sinc",
]
#: The tolerance for a derivative is this multiple of that for the signal.
DERIVATIVE_TOLERANCE_FACTOR = 5


def stack_relaxation_outputs(signals):
    """Return the signal, `d_log_t1` and `d_log_t2` along a new first axis."""
    return np.stack([signals.signal, signals.d_log_t1, signals.d_log_t2])


def compute_relative_error(actual, expected, axis=-1):
    """Return the norm of the error over the norm of `expected`, along `axis`."""
    return np.linalg.norm(actual - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def assert_outputs_close(actual, expected, tolerance):
    """Assert the relative error of stacked outputs: the signal, and then its derivatives."""
    errors = compute_relative_error(actual, expected)
    assert errors[0].max() < tolerance
    assert errors[1:].max() < DERIVATIVE_TOLERANCE_FACTOR * tolerance


def load_reference(name):
    """Return a sequence, its tissues (T1, T2, B1), and their brute-force (signal, d_log_t1, d_log_t2)."""
    path = BRUTE_FORCE_DIRECTORY / f"{name}.npz"
    if not path.exists():
        path = Path(os.environ.get("EPGNET_REFERENCE", ""), path.name)
    if not path.exists():
        pytest.skip(f"{name} holds another group's schedule, and is not in EPGNET_REFERENCE")
    arrays = dict(np.load(path))
    pulse = Pulse.named(str(arrays["pulse"]))
    sequence = Sequence.from_arrays(arrays | pulse.to_arrays() | {"sampled": True})
    tissues = (arrays["t1_ms"], arrays["t2_ms"], arrays["b1"])
    return sequence, tissues, np.stack([arrays["signal"], arrays["d_log_t1"], arrays["d_log_t2"]])


def _build_preparation(kind, rf_hz_real=None, rf_hz_imag=None, **arguments):
    """Return the preparation that a reference's JSON describes."""
    if kind == "waveform":
        return Preparation(np.array(rf_hz_real) + 1j * np.array(rf_hz_imag), **arguments)
    return getattr(Preparation, kind)(**arguments)


def load_extended_reference(name):
    """Return a sequence beyond plain FISP, its tissues by name, and all arrays of its brute-force file."""
    arrays = dict(np.load(BRUTE_FORCE_DIRECTORY / "wider" / f"{name}.npz"))
    arguments = json.loads(str(arrays["sequence"]))
    arguments["preparations"] = {
        int(pulse_index): [_build_preparation(**description) for description in descriptions]
        for pulse_index, descriptions in arguments.get("preparations", {}).items()
    }
    create_sequence = Sequence.spin_echo if "refocus_deg" in arguments else Sequence
    tissues = {parameter: arrays[parameter] for parameter in PARAMETERS if parameter in arrays}
    return create_sequence(**arguments), tissues, arrays


def simulate_isochromat_derivatives(sequence, t1_ms, t2_ms, b1=1.0):
    """Return the brute-force (signal, d_log_t1, d_log_t2) of one tissue."""
    return simulate_with_derivatives(sequence, ("t1_ms", "t2_ms"), t1_ms=t1_ms, t2_ms=t2_ms, b1=b1)
