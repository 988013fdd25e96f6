"""The paper's whole method in plain NumPy, to be read rather than to be fast.

`epg` simulates a signal, `gru` predicts it with the trained network, `matching` finds a voxel's tissue, and
`bounds` gives the precision that a sequence allows. The tests hold the fast code to these functions.
"""

from epgnet.reference.bounds import compute_crlb
from epgnet.reference.epg import simulate_signal
from epgnet.reference.gru import predict_signals
from epgnet.reference.matching import match_atoms

__all__ = ["compute_crlb", "match_atoms", "predict_signals", "simulate_signal"]
