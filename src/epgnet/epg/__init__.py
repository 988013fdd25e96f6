"""Extended phase graphs with finite RF pulses and slice profile.

`operators` holds the physics, `simulator` the class that users call, and `kernels/loop.py` the loop that
applies the one for the other. `epgnet.reference.epg` is the same method in plain NumPy.
"""

from epgnet.epg.simulator import EPG

__all__ = ["EPG"]
