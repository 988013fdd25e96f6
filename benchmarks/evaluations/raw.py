"""Measure `epgnet reconstruct` from a Pulseq file and ISMRMRD raw data to maps. Writes data/raw.json.

Each run is a new process, with its imports, after one that fills the caches.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from results import ROOT_DIRECTORY, write_results
from timing import Row, round_significant

import epgnet
from epgnet.reconstruction import acquire

sys.path.append(str(ROOT_DIRECTORY / "tests" / "support"))
import pulseq_scans
import raw_scans

SIDE = 224
PULSE_COUNT = 1000
COIL_COUNT = 8
NOISE = 0.004
SLICE_COUNTS = (1, 8, 32)
ARGUMENTS = ("reconstruct", "scan.seq", "raw.mrd", "-o", "maps.nii.gz", "-o", "maps.png")
#: The unit of `ru_maxrss`.
RSS_BYTES = 1 if sys.platform == "darwin" else 1024


def run_command(directory: Path) -> Row:
    """Run the command in `directory`, and return its wall time, CPU time and peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "epgnet", *ARGUMENTS], cwd=directory, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return {
        "seconds": round_significant(time.perf_counter() - start),
        "processor_s": round_significant(usage.ru_utime + usage.ru_stime),
        "peak_gb": round_significant(usage.ru_maxrss * RSS_BYTES / 1e9),
    }


def measure_errors(directory: Path, phantom: epgnet.datasets.Phantom) -> Row:
    """Return the median errors of the last slice's maps in white and grey matter, in percent."""
    row = {}
    for name in ("t1", "t2"):
        values = nibabel.load(directory / f"maps_{name}_ms.nii.gz").get_fdata()[..., -1]
        errors = 100 * np.abs(values / getattr(phantom, f"{name}_ms") - 1)
        row[f"{name}_white"] = round_significant(np.median(errors[phantom.white_matter]))
        row[f"{name}_grey"] = round_significant(np.median(errors[phantom.grey_matter]))
    return row


def main() -> None:
    """Write data/raw.json."""
    phantom = epgnet.datasets.brain_phantom(SIDE)
    fov_m = SIDE / 1000
    flips = epgnet.trains.lobes([35, 45, 70, 45, 25], PULSE_COUNT)
    blocks, k_per_m = raw_scans.build_radial_blocks(flips, SIDE, fov_m, is_selective=True)
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        sequence = epgnet.read_sequence(
            pulseq_scans.write_scan(directory / "scan.seq", blocks, fov=(fov_m, fov_m, 0.005))
        )
        kspace = acquire(
            phantom, sequence, epgnet.EPG(), k_per_m * fov_m, coils=COIL_COUNT, noise=NOISE, noise_points=4096
        )
        for slice_count in SLICE_COUNTS:
            epgnet.write_raw(directory / "raw.mrd", [kspace] * slice_count)
            row = {
                "slices": slice_count,
                "file_gb": round_significant((directory / "raw.mrd").stat().st_size / 1e9),
            }
            if not rows:
                row["first_s"] = run_command(directory)["seconds"]
            rows.append(row | run_command(directory) | measure_errors(directory, phantom))
            print(rows[-1], flush=True)
    scan = {"side": SIDE, "pulses": PULSE_COUNT, "coils": COIL_COUNT, "noise": NOISE}
    write_results("raw", {"scan": scan, "runs": rows}, ("finufft", "scipy", "ismrmrd"))
