"""Write raw data as other programs do, with ismrmrd and PyPulseq, and a small example scan.

The writers use no code from epgnet. Only the example's sequence and trajectory, and `locate_peak_mm`, do.
"""

import ismrmrd
import numpy as np
import pulseq_scans
import pypulseq as pp
from pulseq_scans import SYSTEM, build_trapezoid

from epgnet import Sequence
from epgnet.reconstruction import radial, reconstruct

PATIENT_NAME = "Hubertine^Oakeshott"
AXIAL_DIRECTIONS = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
_SPACE_TEMPLATE = (
    "<{0}><matrixSize><x>{1}</x><y>{2}</y><z>{3}</z></matrixSize>"
    "<fieldOfView_mm><x>{4}</x><y>{5}</y><z>{6}</z></fieldOfView_mm></{0}>"
)


def build_acquisition(values, positions=None, flag=None, counters=None, **fields):
    """Build an acquisition of `values` (coils, points) at `positions` (points, dimensions)."""
    positions = None if positions is None else np.asarray(positions, np.float32)
    acquisition = ismrmrd.Acquisition.from_array(np.asarray(values, np.complex64), positions, **fields)
    for name, value in (counters or {}).items():
        setattr(acquisition.idx, name, value)
    if flag:
        acquisition.set_flag(flag)
    return acquisition


def write_mrd(
    path,
    acquisitions,
    recon_space=(16, 16, 1, 160, 160, 5),
    encoded_space=None,
    trajectory_type="other",
    limits_xml="",
    timing_xml="",
):
    """Write an ISMRMRD file. Each space holds a matrix, and then a field of view in mm."""
    spaces_xml = _SPACE_TEMPLATE.format("encodedSpace", *(encoded_space or recon_space))
    spaces_xml += _SPACE_TEMPLATE.format("reconSpace", *recon_space)
    header_xml = (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
        f"<subjectInformation><patientName>{PATIENT_NAME}</patientName></subjectInformation>"
        f"<encoding>{spaces_xml}<encodingLimits>{limits_xml}</encodingLimits>"
        f"<trajectory>{trajectory_type}</trajectory></encoding>"
        f"<sequenceParameters>{timing_xml}</sequenceParameters>"
        "</ismrmrdHeader>"
    )
    with ismrmrd.File(path, "w") as file:
        file["dataset"].acquisitions = acquisitions
    with ismrmrd.Dataset(path) as dataset:
        dataset.write_xml_header(header_xml.encode())
    return path


def write_cfl(path, values):
    """Write a BART array, and its header."""
    shape_text = " ".join(map(str, values.shape))
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{shape_text} \n# Command\ntraj\n")
    path.write_bytes(np.asarray(values, "<c8").tobytes("F"))
    return path


def build_radial_blocks(flips_deg, matrix_size, fov_m, kz_per_m=0, is_selective=False):
    """Return the blocks of an inverted golden-angle train, oversampled twofold, and its positions in 1/m."""
    blocks = [*pulseq_scans.build_inversion(), *pulseq_scans.build_delay(8)]
    kspace_width_per_m = matrix_size / fov_m
    angles = np.arange(len(flips_deg)) * np.pi * (np.sqrt(5) - 1) / 2
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    point_count = 2 * matrix_size
    dwell_s = 1e-5 * max(1, 128 // matrix_size)
    flat_time_s = point_count * dwell_s
    for flip_deg, direction in zip(flips_deg, directions, strict=True):
        amplitudes = direction * kspace_width_per_m / flat_time_s
        read_gradients = [
            pp.make_trapezoid(axis, amplitude=amplitude, flat_time=flat_time_s, rise_time=2e-4, system=SYSTEM)
            for axis, amplitude in zip("xy", amplitudes, strict=True)
        ]
        rewinders = [build_trapezoid(gradient.channel, -gradient.area / 2) for gradient in read_gradients]
        if is_selective:
            excitation = pulseq_scans.build_sinc_block(flip_deg, "excitation")
            half_slice_area = excitation[1].area / 2
        else:
            excitation = [pulseq_scans.build_hard_pulse(flip_deg, "excitation")]
            half_slice_area = 0
        blocks += [
            excitation,
            [*rewinders, build_trapezoid("z", kz_per_m - half_slice_area)],
            [*read_gradients, pp.make_adc(point_count, dwell=dwell_s, delay=2e-4)],
            [*rewinders, build_trapezoid("z", 2000 - kz_per_m - half_slice_area, 2e-3), pp.make_delay(6e-3)],
        ]
    radii_per_m = (np.arange(point_count) + 0.5 - matrix_size) / point_count * kspace_width_per_m
    return blocks, directions[:, None] * radii_per_m[:, None]


def generate_complex_noise(*shape, seed=0):
    return (np.random.default_rng(seed).standard_normal((*shape, 2)) @ [1, 1j]).astype(np.complex64)


def simulate_point_source(k_per_mm, position_mm):
    """Return the signal (readouts, 1, points) of a point source."""
    return np.exp(-2j * np.pi * k_per_mm @ position_mm)[:, None]


# The example scan: one radial train with two coils.
SAMPLE_COUNT = 24
MATRIX_SIZE = 16
SEQUENCE = Sequence(np.linspace(10, 50, SAMPLE_COUNT), 12, 3, pulse="ideal")
SPOKES = radial(MATRIX_SIZE, SAMPLE_COUNT)
DATA = generate_complex_noise(SAMPLE_COUNT, 2, 2 * MATRIX_SIZE)
#: The sequence of the multi-echo sample files.
SPIN_ECHO_SEQUENCE = Sequence.spin_echo([180] * 6, 10, pulse="ideal")


def build_train(data=DATA, positions=SPOKES, **fields):
    """Build an acquisition for each readout of `data`. With `positions=None`, they have no trajectory."""
    positions = [None] * len(data) if positions is None else positions
    return [build_acquisition(values, spoke, **fields) for values, spoke in zip(data, positions, strict=True)]


def locate_peak_mm(raw, basis=None, **keywords):
    """Return the position of the largest voxel in DICOM's axes. The default basis is one static image."""
    basis = np.ones((1, raw.sequence.n_samples)) if basis is None else basis
    magnitudes = np.linalg.norm(reconstruct(raw, basis, **keywords).coefficients, axis=-1)
    voxel_index = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
    return (raw.header.get_best_affine() @ [*voxel_index, 1])[:3] * [-1, -1, 1]
