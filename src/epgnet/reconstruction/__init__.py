"""From undersampled non-Cartesian k-space to the coefficient images that a dictionary matches."""

from epgnet.reconstruction.acquisition import acquire, simulate_coils
from epgnet.reconstruction.encoding import EncodingOperator
from epgnet.reconstruction.kspace import KSpace
from epgnet.reconstruction.subspace import Reconstruction
from epgnet.reconstruction.trajectories import radial, spiral
from epgnet.reconstruction.volume import reconstruct

__all__ = [
    "EncodingOperator",
    "KSpace",
    "Reconstruction",
    "acquire",
    "radial",
    "reconstruct",
    "simulate_coils",
    "spiral",
]
