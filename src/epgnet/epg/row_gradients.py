"""The chain rule from the rows of a `Schedule` back to the `flip_deg` and `tr_ms` of its sequence.

Each function takes `row_gradients`, (..., rows, GRADIENT_COUNT), as `kernels/adjoint.py` returns them.
"""

import numpy as np

from epgnet._utils.types import Array, FloatArray
from epgnet.epg.kernels.adjoint import DIFFUSION_GRADIENT, FLIP_GRADIENT, WAIT_GRADIENT
from epgnet.epg.kernels.task import EVENT_INDEX
from epgnet.epg.schedule import Schedule

# The indices in `Schedule.events` of the train's pulse, and of a spin-echo train's other two events.
_PULSE_EVENT = 0
_EXCITATION_EVENT = 1
_ECHO_EVENT = 2


def compute_flip_gradient(schedule: Schedule, row_gradients: Array) -> FloatArray:
    """Return the gradient for `flip_deg`, (..., pulses)."""
    return np.deg2rad(_sum_by_pulse(schedule, row_gradients[..., FLIP_GRADIENT]))


def compute_tr_gradient(schedule: Schedule, row_gradients: Array) -> FloatArray:
    """Return the gradient for `tr_ms`, (..., pulses), or for the spacing of spin echoes, (..., 1)."""
    squared_wave_number = (2 * np.pi * (schedule.sequence.spoiler_cycles_per_mm or 0)) ** 2
    diffusion_gradients = squared_wave_number * row_gradients[..., DIFFUSION_GRADIENT]
    wait_gradients = row_gradients[..., WAIT_GRADIENT]
    if schedule.sequence.excitation:
        wait_derivatives, diffusion_derivatives = _compute_spacing_derivatives(schedule)
        return (wait_gradients @ wait_derivatives + diffusion_gradients @ diffusion_derivatives)[..., None]
    # A TR is the diffusion time of its pulse's row, and the wait of the next row: a pulse or a preparation.
    diffusion_gradients[..., :-1] += wait_gradients[..., 1:]
    return _sum_by_pulse(schedule, diffusion_gradients)


def _sum_by_pulse(schedule: Schedule, row_values: Array) -> FloatArray:
    """Sum `row_values`, (..., rows), over the shots of each pulse. One after the last readout gets zero."""
    pulse_count = len(schedule.sequence)
    pulse_values = row_values[..., schedule.rows[:, EVENT_INDEX] == _PULSE_EVENT]
    padded = np.zeros((*row_values.shape[:-1], schedule.shot_count * pulse_count))
    padded[..., : pulse_values.shape[-1]] = pulse_values
    return padded.reshape(*row_values.shape[:-1], schedule.shot_count, pulse_count).sum(axis=-2)


def _compute_spacing_derivatives(schedule: Schedule) -> tuple[FloatArray, FloatArray]:
    """Return the derivatives of each row's wait and diffusion time with respect to the echo spacing.

    Half of an added time precedes each refocusing pulse, and half precedes each echo. The schedule applies
    the latter half through `ECHO_MS`, which has the same effect as a wait in the echo's row.
    """
    events = schedule.rows[:, EVENT_INDEX]
    wait_derivatives = np.where(np.isin(events, (_PULSE_EVENT, _ECHO_EVENT)), 0.5, 0.0)
    diffusion_derivatives = 1.0 * (events == _ECHO_EVENT)
    if schedule.sequence.shot_tr_ms is not None:
        # `shot_tr_ms` is fixed, so the recovery after each shot's first row loses what the echoes gain.
        echo_count = len(schedule.sequence)
        excitation_indices = np.flatnonzero(events == _EXCITATION_EVENT)
        recovery_indices = excitation_indices - excitation_indices[0]
        wait_derivatives[recovery_indices + 1] = -echo_count
        diffusion_derivatives[recovery_indices] = 0.5 - echo_count
    return wait_derivatives, diffusion_derivatives
