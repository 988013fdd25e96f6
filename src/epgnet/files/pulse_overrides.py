"""Apply a caller's `pulse_duration_ms` and `time_bandwidth` to an RF pulse."""

from epgnet.pulse import Pulse


def rescale_pulse(
    pulse: Pulse, pulse_duration_ms: float | None = None, time_bandwidth: float | None = None
) -> Pulse:
    """Change the duration or the time-bandwidth product of a pulse.

    Args:
        pulse: The pulse.
        pulse_duration_ms: The new duration, or None to keep it.
        time_bandwidth: The new time-bandwidth product, or None to keep it.

    Returns:
        A pulse with the same samples.

    Raises:
        ValueError: If a value is out of range.
    """
    return Pulse(
        pulse.samples,
        pulse.duration_ms if pulse_duration_ms is None else pulse_duration_ms,
        pulse.time_bandwidth if time_bandwidth is None else time_bandwidth,
    )


def create_builtin_pulse(name: str, pulse_duration_ms: float | None, time_bandwidth: float | None) -> Pulse:
    """Create a built-in pulse.

    Args:
        name: `"sinc"`, `"gaussian"` or `"ideal"`.
        pulse_duration_ms: Its duration, or None for the default.
        time_bandwidth: Its time-bandwidth product, or None for the default.

    Returns:
        The pulse. A sinc has `time_bandwidth` zero crossings.

    Raises:
        ValueError: If a value is out of range.
    """
    if name == "sinc" and time_bandwidth:
        return rescale_pulse(Pulse.sinc(time_bandwidth=time_bandwidth), pulse_duration_ms)
    return rescale_pulse(Pulse.named(name), pulse_duration_ms, time_bandwidth)
