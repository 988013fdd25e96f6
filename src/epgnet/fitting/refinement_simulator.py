"""Prepare the simulator that refines matches, and check it against the dictionary's atoms."""

from copy import copy
from dataclasses import replace

import numpy as np

from epgnet._utils import linalg
from epgnet._utils.messages import Message, select_python_or_cli_text
from epgnet._utils.types import Array
from epgnet.fitting.normalization import compute_inverse_norms, normalize_signals
from epgnet.interpolation import Interpolated
from epgnet.sequence import Sequence
from epgnet.simulator import Simulator, simulate_stacked
from epgnet.tissues import Tissues

#: The default `EPG()` may differ from the atoms by this fraction. It is strict, as the user chose no model.
DEFAULT_SIMULATOR_TOLERANCE = 0.005
#: The same for a simulator that the user passed, which may be an approximation of the atoms' model.
EXPLICIT_SIMULATOR_TOLERANCE = 0.03
#: At most this many atoms are compared. Each costs a simulation.
_COMPARED_ATOM_COUNT = 12
#: They are the first valid ones among this many random atoms, as some may be zero or not finite.
_DRAWN_ATOM_COUNT = 64


def assign_device(simulator: Simulator, device: str) -> Simulator:
    """Make a simulator run on the device that matching uses, unless it has a device of its own.

    Args:
        simulator: Any simulator. It is not modified.
        device: `"cpu"`, `"cuda"` or `"auto"`.

    Returns:
        A copy on `device` if the simulator's is `"auto"`, or else an equal simulator.
    """
    if isinstance(simulator, Interpolated):
        return replace(simulator, simulator=assign_device(simulator.simulator, device))
    if device != "auto" and getattr(simulator, "device", None) == "auto":
        simulator = copy(simulator)
        vars(simulator)["device"] = device
    return simulator


def check_reproduces_atoms(
    simulator: Simulator,
    sequence: Sequence,
    tissues: Tissues,
    atoms: Array,
    basis: Array | None,
    tolerance: float,
    argument_name: str = "refine",
) -> None:
    """Check that a simulator gives a sample of a dictionary's atoms, up to a factor on each.

    Args:
        simulator: The simulator to check.
        sequence: The dictionary's sequence.
        tissues: The tissue of each atom.
        atoms: The signals, or their coefficients (atoms, length).
        basis: The basis of those coefficients (length, samples), or None.
        tolerance: The largest root-mean-square norm of the unit atoms' residuals.
        argument_name: The keyword with which the user can pass another simulator.

    Raises:
        ValueError: If the simulator differs by more than `tolerance`.
    """
    drawn_indices = np.random.default_rng(0).choice(
        len(atoms), min(len(atoms), _DRAWN_ATOM_COUNT), replace=False
    )
    is_valid = compute_inverse_norms(atoms[drawn_indices]) > 0
    atom_indices = drawn_indices[is_valid][:_COMPARED_ATOM_COUNT]
    expected = normalize_signals(atoms[drawn_indices])[is_valid][:_COMPARED_ATOM_COUNT]
    signals = simulate_stacked(simulator, sequence, tissues.take(atom_indices))[0]
    actual = normalize_signals(signals if basis is None else signals @ basis.conj().T)
    residual_norms = linalg.compute_norms(expected - np.vecdot(actual, expected)[:, None] * actual)
    error = np.sqrt(np.mean(residual_norms**2)) if atom_indices.size else 0
    if error > tolerance:
        name = type(getattr(simulator, "simulator", simulator)).__name__
        raise ValueError(
            Message(
                f"{name} does not reproduce the dictionary's atoms: it differs from them by {error:.1%}, so "
                "the fit would use another model than matching did. Check that the dictionary's sequence "
                "and tissues are those of its atoms, and name the simulator that made them with ",
                select_python_or_cli_text(f"{argument_name}=simulator", "--simulator"),
                ". Or do not refine." if argument_name == "refine" else ".",
            )
        )
