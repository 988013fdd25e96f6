"""Time the reading and writing of a 3D Pulseq file of 15,000 pulses. Writes data/pulseq.json."""

import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pypulseq as pp
from results import write_results
from timing import Job, Settings, Task, time_job

import epgnet
from epgnet.files.pulseq import read_trajectory

PARTITION_COUNT = 30
PULSE_COUNT = 500
SPIRAL_COUNT = 48
PARTITION_THICKNESS_M = 0.002
#: Half of the usual increment of 117 degrees, as the phase is this times n (n + 1).
RF_SPOILING_DEG = 58.5
SYSTEM = pp.Opts(max_grad=80, grad_unit="mT/m", max_slew=200, slew_unit="T/m/s")


def build_z_lobe(area_per_m: float) -> SimpleNamespace:
    """Return a trapezoid of 1 ms along the slab."""
    return pp.make_trapezoid("z", area=area_per_m, duration=1e-3, system=SYSTEM)


def build_spiral(index: int) -> list[SimpleNamespace]:
    """Return the x and y gradients of one interleaf, which returns to the centre of k-space."""
    positions = np.linspace(0, 1, 601)
    k_per_m = (
        250 * np.sin(np.pi * positions) ** 2 * np.exp(2j * np.pi * (4 * positions + index / SPIRAL_COUNT))
    )
    waveform = np.diff(k_per_m) / SYSTEM.grad_raster_time
    return [
        pp.make_arbitrary_grad(axis, component, first=0, last=0, system=SYSTEM)
        for axis, component in (("x", waveform.real), ("y", waveform.imag))
    ]


def write_stack_of_spirals(path: Path, partition_count: int) -> None:
    """Write, for each partition, a slab inversion and an RF-spoiled train of spirals of 2,400 points."""
    scan = pp.Sequence(SYSTEM)
    slab_m = PARTITION_THICKNESS_M * partition_count
    options = {"system": SYSTEM, "return_gz": True, "delay": 2e-4}
    rf, slab_gradient, _ = pp.make_sinc_pulse(
        np.radians(1), duration=2e-3, slice_thickness=slab_m, time_bw_product=8, use="excitation", **options
    )
    inversion = pp.make_adiabatic_pulse(
        "hypsec", duration=1e-2, dwell=1e-5, adiabaticity=6, slice_thickness=3 * slab_m, **options
    )[:2]
    spirals = [build_spiral(index) for index in range(SPIRAL_COUNT)]
    adc = pp.make_adc(2400, dwell=2e-6, system=SYSTEM)
    one_degree_signal = rf.signal
    for kz_per_m in (np.arange(partition_count) - partition_count // 2) / slab_m:
        encoder = build_z_lobe(kz_per_m - slab_gradient.area / 2)
        spoiler = build_z_lobe(1000 - kz_per_m - slab_gradient.area / 2)
        scan.add_block(*inversion)
        scan.add_block(build_z_lobe(1500), pp.make_delay(0.015))
        for index, flip_deg in enumerate(epgnet.trains.lobes([35, 70, 45], PULSE_COUNT) + 1):
            rf.signal = one_degree_signal * flip_deg
            rf.phase_offset = np.radians(RF_SPOILING_DEG * index * (index + 1) % 360)
            adc.phase_offset = rf.phase_offset
            for block in ([rf, slab_gradient], [encoder], [*spirals[index % SPIRAL_COUNT], adc], [spoiler]):
                scan.add_block(*block)
        scan.add_block(pp.make_delay(2))
    scan.set_definition("FOV", [0.256, 0.256, slab_m])
    scan.write(str(path), check_timing=False)


def main() -> None:
    """Write data/pulseq.json."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "scan.seq")
        write_stack_of_spirals(path, PARTITION_COUNT)
        sequence = epgnet.read_sequence(path)
        new_sequence = sequence.replace(flip_deg=0.9 * sequence.flip_deg)
        calls = {
            "read": partial(epgnet.read_sequence, path),
            "trajectory": partial(read_trajectory, path),
            "write": partial(epgnet.write_sequence, Path(directory, "new.seq"), new_sequence, like=path),
            "pypulseq_read": lambda: pp.Sequence().read(str(path)),
        }
        job = Job("pulseq", "A 3D Pulseq file", tuple(calls), lambda name, _: Task(lambda _: calls[name]))
        times = {row["simulator"]: {"seconds": row["seconds"]} for row in time_job(job, Settings())}
    write_results("pulseq", {"pulses": len(sequence), **times}, ("pypulseq",))
