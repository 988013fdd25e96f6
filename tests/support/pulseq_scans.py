"""Build scans from PyPulseq's events, write them, and simulate the same events with the Bloch equation.

A scan is a list of blocks, and a block is a list of events. Gradient areas are in cycles per metre, and
other quantities are in SI units unless their names say otherwise. This module does not import epgnet.
"""

import warnings

import numpy as np
import pypulseq as pp
from scipy.spatial.transform import Rotation

SYSTEM = pp.Opts(max_grad=200, grad_unit="mT/m", max_slew=2000, slew_unit="T/m/s")
THICKNESS_M = 5e-3


def write_scan(path, blocks, version="1.5", fov=(0.2, 0.2, THICKNESS_M), **options):
    """Write `blocks` as a Pulseq file of version 1.4 or 1.5, and return `path`."""
    program = pp.Sequence(SYSTEM)
    if fov:
        program.set_definition("FOV", list(fov))
    with warnings.catch_warnings(action="ignore"):  # PyPulseq divides a zero pulse by its peak
        for block in blocks:
            program.add_block(*block)
        program.write(str(path), check_timing=False, v141_compat=version == "1.4", **options)
    return path


def read_with_pypulseq(path):
    """Return the file at `path` as a `pypulseq.Sequence`."""
    program = pp.Sequence(SYSTEM)
    program.read(str(path), remove_duplicates=False)
    return program


def build_trapezoid(channel, area, duration_s=1e-3):
    """Return a trapezoidal gradient event."""
    return pp.make_trapezoid(channel, area=area, duration=duration_s, rise_time=1e-4, system=SYSTEM)


def build_delay(duration_ms):
    """Return the blocks of a delay."""
    return [[pp.make_delay(duration_ms / 1000)]]


def build_crusher(area=3800, channel="z"):
    """Return the blocks of a crusher of 2 ms."""
    return [[build_trapezoid(channel, area, 2e-3)]]


def build_hard_pulse(flip_deg, use, duration_s=5e-4, phase_deg=0, **options):
    """Return a rectangular RF event. `flip_deg` may be 0."""
    rf = pp.make_block_pulse(
        np.radians(flip_deg or 1), duration=duration_s, use=use, phase_offset=np.radians(phase_deg), **options
    )
    rf.signal = rf.signal * bool(flip_deg)
    return rf


def build_sinc_block(
    flip_deg,
    use,
    phase_deg=0,
    center_fraction=0.5,
    time_bandwidth=4,
    thickness_m=THICKNESS_M,
    position=0,
    gradient_sign=1,
):
    """Return a block of 2.4 ms: a slice gradient, with a windowed sinc of 2 ms that starts at 0.2 ms."""
    times = (np.arange(40) + 0.5) / 40 - center_fraction
    window = 0.54 + 0.46 * np.cos(np.pi * times / max(center_fraction, 1 - center_fraction))
    gradient_hz_per_m = gradient_sign * time_bandwidth / 2e-3 / thickness_m
    offset_phase_rad = 2 * np.pi * gradient_hz_per_m * position * 2e-3 * center_fraction
    rf = pp.make_arbitrary_rf(
        np.sinc(time_bandwidth * times) * window,
        np.radians(flip_deg or 1),
        dwell=5e-5,
        delay=2e-4,
        use=use,
        center=2e-3 * center_fraction,
        freq_offset=gradient_hz_per_m * position,
        phase_offset=np.radians(phase_deg) - offset_phase_rad,
    )
    rf.signal = rf.signal * bool(flip_deg)
    gradient = pp.make_trapezoid(
        "z", amplitude=gradient_hz_per_m, flat_time=2e-3, rise_time=2e-4, system=SYSTEM
    )
    return [rf, gradient]


def build_readout(phase_deg=0, has_adc=True):
    """Return a block of 4 ms, with an area of 200 along x and the echo at its midpoint."""
    gradient = pp.make_trapezoid("x", amplitude=200 / 3.8e-3, flat_time=3.6e-3, rise_time=2e-4, system=SYSTEM)
    adc = pp.make_adc(36, duration=3.6e-3, delay=2e-4, phase_offset=np.radians(phase_deg))
    return [gradient, adc] if has_adc else [gradient]


def build_tr(
    flip_deg,
    phase_deg=0,
    adc_phase_deg=None,
    *,
    has_adc=True,
    spoiler_z=800,
    spoiler_x=0,
    selective=True,
    line=20,
    partition=0,
    is_rewound=True,
    extra_ms=0,
    **pulse_options,
):
    """Return a Cartesian TR of 10 ms plus `extra_ms`, with net areas `spoiler_z` and `spoiler_x`.

    `line` and `partition` are the areas along y and z at the echo. A selective pulse has its midpoint at
    1.2 ms in its block, and a TE of 4.2 ms.
    """
    if selective:
        pulse_block = build_sinc_block(flip_deg, "excitation", phase_deg, **pulse_options)
        rf, gradient = pulse_block
        area_before_center = gradient.amplitude * (rf.center + 1e-4)
        area_after_center = gradient.area - area_before_center
    else:
        pulse_block = [build_hard_pulse(flip_deg, "excitation", phase_deg=phase_deg, **pulse_options)]
        area_before_center = 0
        area_after_center = 0
    return [
        [build_trapezoid("z", -area_before_center, 6e-4)],
        [*pulse_block, pp.make_delay(2.4e-3)],
        [
            build_trapezoid("x", -100),
            build_trapezoid("y", line),
            build_trapezoid("z", partition - area_after_center),
        ],
        build_readout(phase_deg if adc_phase_deg is None else adc_phase_deg, has_adc),
        [
            build_trapezoid("x", spoiler_x - 100),
            build_trapezoid("y", -line * is_rewound),
            build_trapezoid("z", spoiler_z - partition),
        ],
        *build_delay(1 + extra_ms),
    ]


def build_train(flips_deg=(10, 0, 35, 60), **options):
    """Return the blocks of one `build_tr` for each flip angle."""
    return [block for flip_deg in flips_deg for block in build_tr(flip_deg, **options)]


def build_inversion(gradient_hz_per_m=0, **options):
    """Return the blocks of an adiabatic pulse of 10 ms, and a crusher of 2 ms."""
    times = (np.arange(250) + 0.5) / 125 - 1
    field_hz = 700 * (1 / np.cosh(4 * times)) ** (1 + 5j)
    rf = pp.make_arbitrary_rf(
        field_hz, 1, dwell=4e-5, delay=1e-4, no_signal_scaling=True, use="inversion", **options
    )
    if not gradient_hz_per_m:
        return [[rf, pp.make_delay(10.2e-3)], *build_crusher()]
    gradient = pp.make_trapezoid(
        "z", amplitude=gradient_hz_per_m, flat_time=1e-2, rise_time=1e-4, system=SYSTEM
    )
    return [[rf, gradient], *build_crusher()]


def build_t2_preparation(echo_ms=30, uses=("preparation",) * 3, inner_area=0):
    """Return the blocks of a T2 preparation, with `inner_area` on each side of its refocusing pulse."""
    tip_down = build_hard_pulse(90, uses[0])
    refocusing = build_hard_pulse(180, uses[1], phase_deg=90)
    tip_up = build_hard_pulse(90, uses[2], phase_deg=180)
    gap = [build_trapezoid("z", inner_area), pp.make_delay(echo_ms / 2000)]
    return [[tip_down], gap, [refocusing], gap, [tip_up], *build_crusher(5400)]


def build_saturation(flip_deg=90, offset_hz=0, duration_s=5e-4, crusher=(7000, "z")):
    """Return the blocks of a rectangular pulse, and a crusher with this area and channel."""
    return [
        [build_hard_pulse(flip_deg, "saturation", duration_s, freq_offset=offset_hz)],
        *build_crusher(*crusher),
    ]


def build_spin_echo(
    flips_deg,
    excitation_deg=90,
    use="refocusing",
    phase_deg=90,
    refocusing_width=1,
    crusher_area=1000,
    line=20,
):
    """Return the blocks of a spin-echo shot with an echo spacing of 12 ms."""
    rf, gradient = build_sinc_block(excitation_deg, "excitation")
    blocks = [[rf, gradient], [build_trapezoid("x", 100, 2.6e-3), build_trapezoid("z", -gradient.area / 2)]]
    for flip_deg in flips_deg:
        blocks += [
            [build_trapezoid("z", crusher_area)],
            build_sinc_block(flip_deg, use, phase_deg, thickness_m=refocusing_width * THICKNESS_M),
            [build_trapezoid("z", crusher_area), build_trapezoid("y", line, 2.8e-3)],
            build_readout(),
            [build_trapezoid("y", -line, 1.8e-3)],
        ]
    return blocks


def _integrate_trapezoid(gradient, times_s):
    """Return the area of `gradient`, which may be None, from the start of its block to `times_s`."""
    if gradient is None:
        return 0 * times_s
    elapsed_s = times_s - gradient.delay
    rise_s = np.clip(elapsed_s, 0, gradient.rise_time)
    flat_s = np.clip(elapsed_s - gradient.rise_time, 0, gradient.flat_time)
    fall_s = np.clip(elapsed_s - gradient.rise_time - gradient.flat_time, 0, gradient.fall_time)
    return gradient.amplitude * (
        rise_s**2 / 2 / gradient.rise_time + flat_s + fall_s - fall_s**2 / 2 / gradient.fall_time
    )


def simulate_bloch(blocks, t1_ms, t2_ms, b1=1.0, b0_hz=0.0, position=0.0, selective=True):
    """Return the signal at the midpoint of each ADC event, from spins on a grid in x and z.

    The grid spans 10 mm along x, so spoilers along x must be multiples of 100.
    """
    offsets = 3.6 * ((np.arange(1009) + 0.5) / 1009 - 0.5)  # in slice thicknesses
    z = position + THICKNESS_M * offsets
    x = np.arange(53)[:, None] / 53 / 100
    # The weights taper, because a sharp edge would give a signal.
    weights = np.sin(np.pi / 2 * np.clip((1.8 - abs(offsets)) / 0.6, 0, 1)) ** 2
    weights *= (3 if selective else 1) / weights.sum()
    mxy = np.zeros((x.size, z.size), complex)
    mz = np.ones((x.size, z.size))
    signal = []

    def apply_free_precession(gradients, start_s, stop_s):
        nonlocal mxy, mz
        interval_s = np.array([start_s, stop_s])
        kx = np.diff(_integrate_trapezoid(gradients.get("x"), interval_s))[0]
        kz = np.diff(_integrate_trapezoid(gradients.get("z"), interval_s))[0]
        duration_s = stop_s - start_s
        phasors = np.exp(2j * np.pi * (kz * z + b0_hz * duration_s)) * np.exp(2j * np.pi * kx * x)
        mxy = mxy * phasors * np.exp(-1000 * duration_s / t2_ms)
        mz = 1 + (mz - 1) * np.exp(-1000 * duration_s / t1_ms)

    for block in blocks:
        events = {event.type: event for event in block}
        gradients = {event.channel: event for event in block if event.type == "trap"}
        time_s = 0.0
        if rf := events.get("rf"):
            apply_free_precession(gradients, 0, rf.delay)
            matrices, time_s = _compute_pulse_matrices(rf, gradients.get("z"), z, t1_ms, t2_ms, b1, b0_hz)
            spins = np.stack([mxy.real, mxy.imag, mz, np.ones_like(mz)]).transpose(2, 0, 1)
            mx, my, mz, _ = (matrices @ spins).transpose(1, 2, 0)
            mxy = mx + 1j * my
        if adc := events.get("adc"):
            midpoint_s = adc.delay + adc.num_samples * adc.dwell / 2
            apply_free_precession(gradients, time_s, midpoint_s)
            signal.append(1j * np.exp(-1j * adc.phase_offset) * (mxy.mean(axis=0) @ weights))
            time_s = midpoint_s
        apply_free_precession(gradients, time_s, pp.calc_duration(*block))
    return np.array(signal)


def _compute_pulse_matrices(rf, gradient, z, t1_ms, t2_ms, b1, b0_hz):
    """Return the 4 x 4 matrix that `rf` applies to (Mx, My, Mz, 1) at each `z`, and its end in seconds."""
    if rf.signal.size == 2:  # a rectangular pulse is stored as its two vertices
        duration_s = rf.t[-1]
        field_hz = np.full(max(20, round(duration_s / 5e-5)), rf.signal[0])
    else:
        duration_s = rf.t[-1] + rf.t[0]
        field_hz = rf.signal
    step_s = duration_s / field_hz.size
    step_areas = np.diff(_integrate_trapezoid(gradient, rf.delay + step_s * np.arange(field_hz.size + 1)))
    # The steps are in a frame that rotates at the pulse's frequency.
    field_hz = b1 * field_hz * np.exp(1j * rf.phase_offset)
    offset_hz = b0_hz - rf.freq_offset
    e1 = np.exp(-500 * step_s / t1_ms)
    e2 = np.exp(-500 * step_s / t2_ms)
    half_step_relaxation = np.array([[e2, 0, 0, 0], [0, e2, 0, 0], [0, 0, e1, 1 - e1], [0, 0, 0, 1]])
    if gradient is None:
        z = np.zeros(1)
    matrices = np.eye(4)
    rotations = np.tile(np.eye(4), (z.size, 1, 1))
    for rf_cycles, area in zip(field_hz * step_s, step_areas, strict=True):
        z_cycles = area * z + offset_hz * step_s
        cycles = np.column_stack(np.broadcast_arrays(rf_cycles.real, rf_cycles.imag, z_cycles))
        rotations[:, :3, :3] = Rotation.from_rotvec(2 * np.pi * cycles).as_matrix()
        matrices = half_step_relaxation @ rotations @ half_step_relaxation @ matrices
    rotations[:, :3, :3] = Rotation.from_euler("z", 2 * np.pi * rf.freq_offset * duration_s).as_matrix()
    return rotations @ matrices, rf.delay + duration_s


def compute_misfit(actual, expected):
    """Return the relative error of a signal, after removing its global phase."""
    aligned = actual * np.exp(1j * np.angle(np.vdot(actual, expected)))
    return np.linalg.norm(aligned - expected) / np.linalg.norm(expected)
