"""The sample files for the manual's examples: one simulated scan, in several common formats."""

import filecmp
import shutil
import tempfile
from pathlib import Path

import numpy as np

from epgnet import trains
from epgnet._utils import storage
from epgnet._utils.types import PathLike
from epgnet.datasets.phantom import brain_phantom
from epgnet.epg import EPG
from epgnet.files import write_sequence
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence

#: The scan is small, so that the manual's examples run quickly.
_IMAGE_SIDE = 48
_PULSE_COUNT = 360
_RANK = 8
_VOXEL_MM = 224 / _IMAGE_SIDE
_SLICE_THICKNESS_MM = 5
#: The standard deviation of the noise in each real channel, for PD = 1.
_NOISE = 0.002

# The timing of the Pulseq program.
_INVERSION_MS = 1
_EXCITATION_BLOCK_MS = 2.4  # the pulse is at its centre
_PREPHASER_BLOCK_MS = 1.1
_READOUT_BLOCK_MS = 1.4
_SPOILER_MS = 2
_INVERSION_SPOILER_MS = 4


def write_samples(directory: PathLike = ".") -> list[Path]:
    """Write the sample files. A file with other content is never overwritten.

    Args:
        directory: The output directory. It is created if necessary.

    Returns:
        The files' paths, in the order of their names.

    Raises:
        ValueError: If `directory` has a different file with the name of a sample. Nothing is written then.
    """
    output_directory = Path(directory).expanduser()
    output_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as staging_directory:
        _generate_files(Path(staging_directory))
        output_paths = {
            path: output_directory / path.name for path in sorted(Path(staging_directory).iterdir())
        }
        for staged_path, output_path in output_paths.items():
            if output_path.exists() and not filecmp.cmp(staged_path, output_path, shallow=False):
                raise ValueError(
                    f"{str(output_path)!r} exists, and is not the sample. Use an empty directory."
                )
        for staged_path, output_path in output_paths.items():
            with storage.write_atomically(output_path) as temporary_path:
                shutil.copyfile(staged_path, temporary_path)
    return list(output_paths.values())


def _generate_files(directory: Path) -> None:
    """Write every sample file into an empty `directory`."""
    flip_deg = trains.lobes([35, 70, 45], pulses=_PULSE_COUNT).round(2)
    tr_ms = 12 + np.sin(np.arange(_PULSE_COUNT) / 20).round(2)
    sequence = Sequence(flip_deg, tr_ms, te_ms=3, ti_ms=20, pulse="sinc")
    np.savetxt(directory / "fa.txt", sequence.flip_deg, "%g")
    np.savetxt(directory / "tr.txt", sequence.tr_ms, "%g")
    np.savetxt(directory / "rf.txt", Pulse.sinc(time_bandwidth=6).samples, "%.6f")
    write_sequence(directory / "schedule.csv", sequence)
    _write_pulseq(directory / "scan.seq", sequence)
    _write_scan(directory, sequence)


def _write_scan(directory: Path, sequence: Sequence) -> None:
    """Write the brain phantom, with a B1 that peaks in the centre, as a time series and in a subspace."""
    import nibabel

    phantom = brain_phantom(_IMAGE_SIDE)
    t1_ms, t2_ms, pd = (
        np.rot90(values, -1)[..., None] for values in (phantom.t1_ms, phantom.t2_ms, phantom.pd)
    )
    mask = pd > 0
    coordinates = np.linspace(-1, 1, _IMAGE_SIDE)
    squared_radii = coordinates[:, None] ** 2 + coordinates**2
    b1 = (1.05 - 0.1 * squared_radii)[..., None].round(2)

    signals = EPG(device="cpu").simulate(sequence, t1_ms[mask], t2_ms[mask], b1[mask]).signal * pd[mask, None]
    noise = np.random.default_rng(0).normal(0, _NOISE, (*signals.shape, 2)) @ [1, 1j]
    series = np.zeros((*mask.shape, sequence.n_samples), np.complex64)
    series[mask] = signals + noise
    basis = np.linalg.svd(signals, full_matrices=False).Vh[:_RANK].astype(np.float32)

    affine = np.diag([_VOXEL_MM, _VOXEL_MM, _SLICE_THICKNESS_MM, 1])
    nibabel.Nifti1Image(series, affine).to_filename(directory / "images.nii.gz")
    np.save(directory / "b1.npy", b1)
    np.save(directory / "phi.npy", basis)
    np.save(directory / "coefficients.npy", series @ basis.T)


def _write_pulseq(path: Path, sequence: Sequence) -> None:
    """Write `sequence` as Pulseq, with a block pulse for the inversion and one line of k-space in each TR."""
    import pypulseq as pp

    system = pp.Opts(max_grad=40, grad_unit="mT/m", max_slew=180, slew_unit="T/m/s", rf_raster_time=1e-5)
    kspace_width_per_m = 1e3 / _VOXEL_MM

    def make_gradient(channel: str, area_per_m: float, duration_ms: float) -> object:
        return pp.make_trapezoid(channel, area=area_per_m, duration=duration_ms / 1e3, system=system)

    excitation, slice_gradient, _ = pp.make_sinc_pulse(
        np.radians(1),
        duration=2e-3,
        delay=2e-4,
        slice_thickness=_SLICE_THICKNESS_MM / 1e3,
        apodization=0.46,
        return_gz=True,
        system=system,
        use="excitation",
    )
    readout = pp.make_trapezoid(
        "x", flat_area=kspace_width_per_m, flat_time=1.2e-3, rise_time=1e-4, system=system
    )
    adc = pp.make_adc(_IMAGE_SIDE, duration=1.2e-3, delay=1e-4, system=system)
    readout_prephaser = make_gradient("x", -readout.area / 2, _PREPHASER_BLOCK_MS)
    slice_rephaser = make_gradient("z", -slice_gradient.area / 2, _PREPHASER_BLOCK_MS)
    spoiler = make_gradient("x", 2 * kspace_width_per_m - readout.area / 2, _SPOILER_MS)
    slice_prephaser = make_gradient("z", -slice_gradient.area / 2, _SPOILER_MS)

    program = pp.Sequence(system)
    program.add_block(
        pp.make_block_pulse(np.pi, duration=_INVERSION_MS / 1e3, use="inversion", system=system)
    )
    recovery_ms = sequence.ti_ms[0] - _INVERSION_MS / 2 - _EXCITATION_BLOCK_MS / 2
    program.add_block(make_gradient("z", 2000, _INVERSION_SPOILER_MS), pp.make_delay(recovery_ms / 1e3))
    waveform_per_deg = excitation.signal
    for flip_deg, tr_ms in zip(sequence.flip_deg, sequence.tr_ms, strict=True):
        excitation.signal = waveform_per_deg * flip_deg
        remaining_ms = round(tr_ms - _EXCITATION_BLOCK_MS - _PREPHASER_BLOCK_MS - _READOUT_BLOCK_MS, 2)
        program.add_block(excitation, slice_gradient, pp.make_delay(_EXCITATION_BLOCK_MS / 1e3))
        program.add_block(readout_prephaser, slice_rephaser)
        program.add_block(readout, adc)
        program.add_block(spoiler, slice_prephaser, pp.make_delay(remaining_ms / 1e3))
    fov_m = _IMAGE_SIDE * _VOXEL_MM / 1e3
    program.set_definition("FOV", [fov_m, fov_m, _SLICE_THICKNESS_MM / 1e3])
    program.write(str(path))
