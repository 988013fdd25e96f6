"""Measured k-space of a mouse brain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from epgnet._utils.optional import import_optional
from epgnet._utils.types import BoolArray
from epgnet.datasets.download import fetch
from epgnet.sequence import Sequence

if TYPE_CHECKING:
    from epgnet.reconstruction import KSpace

_IMAGE_SHAPE = (96, 128)
_BRAIN_REGION = np.s_[45:55, 50:80]


@dataclass(frozen=True, eq=False)
class MouseBrain:
    """One plane of a 3D multi-echo spin-echo scan at 4.7 T, undersampled eightfold.

    Attributes:
        kspace: 4 coils, 50 echoes and 1,534 points of a 96 x 128 image.
        sequence: 50 echoes 7 ms apart. The scan is 3D, so its pulses are taken as ideal.
        mask: A rectangle within the brain, (96, 128).
        t1_ms: A T1 to assume, since the scan does not measure it.
        reference_t2_ms: The brain's T2, which the authors measured on other, fully sampled scans.
    """

    kspace: KSpace
    sequence: Sequence
    mask: BoolArray
    t1_ms: float = 1400
    reference_t2_ms: float = 54


def mouse_brain() -> MouseBrain:
    """Load measured k-space from Trotier, Corbin, Miraux and Ribot (MRM 2024), under CC BY 4.0 (3 MB).

    The plane is the one that was prepared for the tutorial of MRIReco.jl.

    Returns:
        The k-space (4 coils, 50 echoes, 1,534 points), with its sequence and reference values.

    Raises:
        Unavailable: If the file is not on this computer and cannot be downloaded.
        ModuleNotFoundError: If h5py is not installed.
    """
    from epgnet.reconstruction import KSpace

    h5py = import_optional("h5py", "The mouse brain's file needs h5py", "pip install h5py")
    with h5py.File(fetch("mrireco/mouse_brain_MESE_plane65.h5"), "r") as file:
        data = file["samples"][()].swapaxes(0, 1)
        flat_indices = file["indices"][()] - 1  # Julia indices start at 1, in column-major order
        echo_times_ms = file["echoTimes"][()]
    grid_indices = np.unravel_index(flat_indices, _IMAGE_SHAPE, order="F")
    trajectory = np.stack(grid_indices, axis=-1) - np.array(_IMAGE_SHAPE) // 2
    sequence = Sequence.spin_echo(np.full(echo_times_ms.size, 180), echo_times_ms[0], pulse="ideal")
    mask = np.zeros(_IMAGE_SHAPE, bool)
    mask[_BRAIN_REGION] = True
    return MouseBrain(KSpace(data, trajectory, _IMAGE_SHAPE), sequence, mask)
