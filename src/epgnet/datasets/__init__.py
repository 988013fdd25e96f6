"""A brain phantom that ships with the package, and published data that is downloaded on demand."""

from epgnet.datasets.download import Unavailable, fetch
from epgnet.datasets.measured import Spheres, Tube, nist_phantom, tubes
from epgnet.datasets.mouse import MouseBrain, mouse_brain
from epgnet.datasets.phantom import Phantom, brain_phantom
from epgnet.datasets.published import SCHEDULES, Scan, brain_scan, pulseq_file, schedule

__all__ = [
    "SCHEDULES",
    "MouseBrain",
    "Phantom",
    "Scan",
    "Spheres",
    "Tube",
    "Unavailable",
    "brain_phantom",
    "brain_scan",
    "fetch",
    "mouse_brain",
    "nist_phantom",
    "pulseq_file",
    "schedule",
    "tubes",
]
