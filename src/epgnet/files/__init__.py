"""Read a scanner's and a user's files, and write schedules, raw data and maps for other programs.

This directory holds only such file formats. The paper's path, from simulation and training to matching and
sequence design, never needs it.

- Sequences: `schedule` reads them and `export` writes them, through `tables`, `pulseq` and `dicom`. `pulses`
  reads an RF pulse, and `stored` the arrays that epgnet itself saves. `arguments` and `pulse_overrides`
  apply the caller's keywords to what a file states.
- Images and maps: `images` reads and `maps` writes them, through `arrays`, `nifti`, `dicom` and `overview`.
  `map_formats` and `sidecar` name and describe NIfTI maps. `resampling` moves a measured map to another grid.
- k-space: `raw`.
"""

from epgnet.files.export import write_sequence
from epgnet.files.images import Images, read_images
from epgnet.files.maps import write_maps
from epgnet.files.pulses import read_pulse
from epgnet.files.raw.scan import Raw, read_raw
from epgnet.files.raw.writing import write_raw
from epgnet.files.schedule import read_sequence

__all__ = [
    "Images",
    "Raw",
    "read_images",
    "read_pulse",
    "read_raw",
    "read_sequence",
    "write_maps",
    "write_raw",
    "write_sequence",
]
