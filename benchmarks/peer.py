"""The adapter for blochsim 0.0.14, set up as its documentation advises for repeated calls.

blochsim packs the events of a sequence once and keeps them, so a timed call passes only new flip angles.
"""

import itertools
import math
from functools import cache
from typing import Any

import blochsim
import numpy as np
import torch
from blochsim.sequence import (
    Delay,
    Dephase,
    Excitation,
    Inversion,
    Operator,
    Readout,
    Refocusing,
    Spoil,
    exact_slice_profile,
    rf_definition,
)
from blochsim.simulators import MRFSimulator
from numpy.typing import ArrayLike
from problems import Array, TissueArrays

from epgnet import Preparation, Pulse, Sequence
from epgnet._compiler.jit import get_thread_count

#: blochsim's names for our tissue parameters. Its bound pool's absorption is fixed.
PROPERTY_NAMES = {
    "t1_ms": "T1",
    "t2_ms": "T2",
    "b1": "B1",
    "b0_hz": "B0",
    "diffusion_um2_ms": "D",
    "bound_fraction": "bound_fraction",
    "exchange_per_s": "bound_exchange",
    "bound_t1_ms": "bound_T1",
}
#: The width that epgnet integrates over, in slice thicknesses. blochsim takes the mean over it.
SLICE_EXTENT = 3
#: blochsim gets its cheapest setting whose NRMSE from its own converged signals is below this.
MAX_NRMSE = 0.01
#: The settings to try. The last of each counts as converged.
STATE_COUNTS = (1, 4, 8, 12, 16, 24, 32, 48, 96)
POINT_COUNTS = (4, 6, 8, 12, 16, 32)

torch.set_num_threads(get_thread_count())


def convert_to_tensor(values: ArrayLike, device: str = "cpu") -> torch.Tensor:
    """Return `values` as a float32 tensor on `device`."""
    return torch.tensor(np.asarray(values), dtype=torch.float32, device=device)


def _build_pulse_options(pulse: Pulse, point_count: int) -> dict[str, Any]:
    """Return blochsim's options for `pulse`. Like epgnet, it simulates one half of a symmetric slice."""
    options = {}
    duration_s = pulse.duration_ms / 1000
    if duration_s:
        options["pulse"] = rf_definition(
            pulse.samples,
            dwell_s=duration_s / pulse.samples.size,
            bandwidth_hz=pulse.time_bandwidth / duration_s,
        )
    if pulse.time_bandwidth:
        midpoints = (torch.arange(point_count) + 0.5) / point_count
        options["across_slice"] = exact_slice_profile(midpoints * SLICE_EXTENT / 2)
    return options


def _list_preparation_events(preparation: Preparation) -> list[Operator]:
    """Return the events of an ideal inversion or T2 preparation."""
    delay_s = preparation.delay_ms / 1000
    if preparation.kind == "inversion":
        return [Spoil(), Inversion(duration_s=delay_s)]
    half_echo = Delay(preparation.duration_ms / 2000)
    echo = [Excitation(math.pi / 2), half_echo, Refocusing(math.pi, math.pi / 2, crushed=False), half_echo]
    return [Spoil(), *echo, Excitation(math.pi / 2, math.pi), Spoil(), Delay(delay_s)]


def _list_gradient_echo_events(sequence: Sequence, flip_rad: torch.Tensor) -> list[Operator]:
    """Return a train whose readouts follow the pulses at once. That saves blochsim an event in each TR."""
    events = []
    for index, phase_rad in enumerate(np.deg2rad(sequence.phase_deg)):
        for preparation in sequence.preparations.get(index, ()):
            events += _list_preparation_events(preparation)
        events += [Excitation(flip_rad[index], phase_rad), Readout(phase_rad)]
        events.append(Delay(sequence.tr_ms[index] / 1000))
        if sequence.spoiling == "gradient":
            events.append(Dephase())
    return events


def _list_spin_echo_events(sequence: Sequence, flip_rad: torch.Tensor) -> list[Operator]:
    """Return the events of a CPMG train."""
    half_echo = Delay(sequence.tr_ms[0] / 2000)
    events = [Excitation(math.radians(sequence.excitation[0]))]
    for angle in flip_rad:
        events += [half_echo, Refocusing(angle, math.pi / 2), half_echo, Readout()]
    return events


def _is_plain_fisp(sequence: Sequence) -> bool:
    """Return True if blochsim's own `MRFSimulator` models `sequence`."""
    return (
        sequence.spoiling == "gradient"
        and list(sequence.preparations) == list(sequence.ti_ms) == [0]
        and not (sequence.excitation or sequence.spoiler_cycles_per_mm or sequence.phase_deg.any())
        and np.ptp(sequence.tr_ms) == 0
    )


@cache
def _build_model(sequence: Sequence, point_count: int, device: str) -> blochsim.Simulator:
    """Return blochsim's simulator for `sequence`."""
    options = _build_pulse_options(sequence.pulse, point_count)
    options["flip"] = convert_to_tensor(sequence.flip_deg, device)
    if _is_plain_fisp(sequence):
        return MRFSimulator(TR=float(sequence.tr_ms[0]), TI=sequence.ti_ms[0], **options)
    if sequence.spoiler_cycles_per_mm:
        options["crusher_dephasing_rad"] = 2 * math.pi * sequence.spoiler_cycles_per_mm
        options["voxel_size_m"] = 1e-3
    list_events = _list_spin_echo_events if sequence.excitation else _list_gradient_echo_events

    class EventSimulator(blochsim.Simulator):
        def layout(self, *, flip: torch.Tensor) -> list[Operator]:
            return list_events(sequence, torch.deg2rad(flip))

    return EventSimulator(**options)


class Blochsim:
    """blochsim for the timing and pulse of one sequence, and any flip angles.

    Args:
        sequence: The sequence.
        state_count: The number of configuration orders.
        point_count: The number of positions on each half of the slice, if the pulse is selective.
        device: `"cpu"` or `"cuda"`.

    Raises:
        ValueError: If the sequence's spoiler lies along the slice, which blochsim does not model.
    """

    def __init__(self, sequence: Sequence, state_count: int, point_count: int, device: str = "cpu") -> None:
        if sequence.spoiler_cycles_per_slice:
            raise ValueError("blochsim does not model spoiler_cycles_per_slice. Use EPG().")
        self.sequence = sequence
        self.state_count = state_count
        self.point_count = point_count
        self.device = device
        self.model = _build_model(sequence, point_count, device)

    @classmethod
    def from_calibration(cls, sequence: Sequence, tissues: TissueArrays, device: str = "cpu") -> "Blochsim":
        """Return the cheapest setting that is within `MAX_NRMSE` of converged blochsim on `tissues`."""
        hashable_tissues = tuple((name, tuple(values)) for name, values in tissues.items())
        return _find_cheapest_setting(sequence, hashable_tissues, device)

    def describe_setting(self) -> str:
        """Return the numbers of states and of positions, in words."""
        states = f"{self.state_count} state{'s' if self.state_count > 1 else ''}"
        return f"{states}, {self.point_count} positions" if self.sequence.pulse.time_bandwidth else states

    def build_arguments(self, flip_deg: Array, tissues: TissueArrays) -> dict[str, Any]:
        """Return the keywords of blochsim's `simulate`, with tensors on the device."""
        arguments = {"flip": convert_to_tensor(flip_deg, self.device), "states": self.state_count}
        for name in tissues.keys() & PROPERTY_NAMES:
            arguments[PROPERTY_NAMES[name]] = convert_to_tensor(tissues[name], self.device)
        return arguments

    def run(
        self, flip_deg: Array, tissues: TissueArrays, derivative_names: tuple[str, ...] = ()
    ) -> list[Array]:
        """Return blochsim's own signal, and any Jacobian, in host memory. This is the call to time."""
        arguments = self.build_arguments(flip_deg, tissues)
        if derivative_names:
            outputs = self.model.jacobian([PROPERTY_NAMES[name] for name in derivative_names], **arguments)
        else:
            outputs = [self.model.simulate(**arguments)]
        return [output.cpu().numpy() for output in outputs]

    def simulate_tensor(self, flip_deg: Array, tissues: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return differentiable signals in our conventions, for plain FISP with a selective pulse."""
        properties = {PROPERTY_NAMES[name]: values for name, values in tissues.items()}
        signal = self.model.simulate(**self.build_arguments(flip_deg, {}), **properties)
        te_ms = convert_to_tensor(self.sequence.te_ms, self.device)
        return SLICE_EXTENT * signal.real * torch.exp(-te_ms / tissues["t2_ms"][:, None])

    def convert_outputs(
        self, outputs: list[Array], tissues: TissueArrays, derivative_names: tuple[str, ...] = ()
    ) -> Array:
        """Convert a result of `run` to our conventions, (1 + derivatives, tissues, samples).

        blochsim reads out at the pulse, averages over the slice, divides M0 among the pools, and precesses
        in the opposite sense. Its derivatives are for T1 and T2 themselves, and ours for their logarithms.
        """
        sequence = self.sequence
        columns = {name: values[:, None] for name, values in tissues.items()}
        te_ms = 0 if sequence.excitation else sequence.te_ms
        stack = [outputs[0]]
        for index, name in enumerate(derivative_names):
            derivative = outputs[1][:, index] * (columns[name] if name in ("t1_ms", "t2_ms") else 1)
            if name == "t2_ms":
                derivative = derivative + outputs[0] * te_ms / columns[name]
            stack.append(derivative)

        converted = (np.stack(stack) * (1 if _is_plain_fisp(sequence) else 1j)).conj()
        if sequence.pulse.time_bandwidth:
            converted = SLICE_EXTENT * converted.real  # the other half of the slice is the conjugate
        rates_per_ms = 2e-3j * np.pi * columns.get("b0_hz", 0) - 1 / columns["t2_ms"]
        return converted * np.exp(rates_per_ms * te_ms) / (1 - columns.get("bound_fraction", 0))


@cache
def _find_cheapest_setting(
    sequence: Sequence, hashable_tissues: tuple[tuple[str, tuple[float, ...]], ...], device: str
) -> Blochsim:
    """Try the settings in the order of their cost, which is states times positions."""
    tissues = {name: np.array(values) for name, values in hashable_tissues}
    point_counts = POINT_COUNTS if sequence.pulse.time_bandwidth else (1,)

    def simulate(peer: Blochsim) -> Array:
        return peer.convert_outputs(peer.run(sequence.flip_deg, tissues), tissues)

    settings = sorted(itertools.product(STATE_COUNTS, point_counts), key=math.prod)
    converged_peer = Blochsim(sequence, *settings.pop(), device)
    converged = simulate(converged_peer)
    for state_count, point_count in settings:
        peer = Blochsim(sequence, state_count, point_count, device)
        if np.linalg.norm(simulate(peer) - converged) < MAX_NRMSE * np.linalg.norm(converged):
            return peer
    return converged_peer
