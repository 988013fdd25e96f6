"""Pulseq files: read one as a `Sequence`, compute its k-space trajectory, or copy it with new flip angles.

The modules form three layers:

- Parsing: `file_format`, `parser`, `extensions`, `gradients`, `rf_shapes` and `events` list the RF pulses
  and readouts of a file, with their times and gradient moments.
- Interpretation: `heartbeats`, `slices`, `excitation`, `echoes`, `spoiling`, `preparation_fields` and
  `preparations` measure those events. `gradient_echo`, `spin_echo` and `single_echoes` build a `Sequence`.
- Entry points: `reading`, `trajectory` and `writing`.

Throughout, a pulse index counts the RF events of a scan, and a block index the rows of [BLOCKS].
A gradient moment is the time integral of the gradient in cycles per metre, with x, y and z on its last axis.
"""

from epgnet.files.pulseq.reading import is_pulseq, read_nominal_sequence, read_pulseq
from epgnet.files.pulseq.trajectory import Trajectory, read_trajectory
from epgnet.files.pulseq.writing import read_template, write_pulseq

__all__ = [
    "Trajectory",
    "is_pulseq",
    "read_nominal_sequence",
    "read_pulseq",
    "read_template",
    "read_trajectory",
    "write_pulseq",
]
