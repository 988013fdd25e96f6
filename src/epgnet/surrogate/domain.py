"""The sequences and tissues for which a network is valid, and the errors for all others."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.messages import Message, format_keyword, select_python_or_cli_text
from epgnet.parameters import BASIC_PARAMETERS, RELAXATION_PARAMETERS
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence
from epgnet.simulator import OutsideDomain
from epgnet.surrogate.events import compute_total_duration_ms
from epgnet.tissues import Tissues

#: The lowest and the highest valid value.
type DomainRange = tuple[float, float]

DOMAIN_NAMES = ("wide", "paper", "prepared", "transfer")
_POOL_PARAMETERS = ("bound_fraction", "exchange_per_s", "bound_t1_ms")
#: A spoiler's strength in cycles per mm acts only through diffusion, which `check_tissues` rejects.
_SUPPORTED_SEQUENCE_EXTRAS = (
    "spoiler_cycles_per_mm",
    "spoiler_cycles_per_slice",
    "preparations",
    "uniform_slab_mm",
)
#: A longer pulse would leave little of the range of TR, which ends at 20 ms in the paper's domain.
_MAX_PULSE_DURATION_MS = 15
#: The shortest TR exceeds the pulse by this much, which leaves time for the readout.
_MIN_READOUT_TIME_MS = 0.5
#: A value may pass a limit by this fraction, so that rounding does not put it outside the domain.
_RANGE_TOLERANCE = 1e-6
#: A spoiler counts as the one in training if they differ by at most this fraction.
_SPOILER_TOLERANCE = 0.01
#: A spoiler with this many cycles per unit of time-bandwidth winds much faster than the slice profile
#: changes, and so acts as one in another direction does.
_FAST_SPOILER_RATIO = 2
#: With more than one pause or inversion in this many pulses, a residual network is far more accurate.
_PULSES_PER_INTERRUPTION = 400


def format_epg_remedy() -> Message:
    """Return the remedy for a request that a network cannot simulate."""
    return Message(select_python_or_cli_text("epgnet.EPG()", "--simulator epg"), " can simulate it.")


def _format_training_remedy() -> Message:
    command = select_python_or_cli_text("epgnet.train(sequence, path)", "`epgnet train`")
    return Message("Train one for this sequence with ", command)


def _create_domain_error(subject: str, limit: str) -> OutsideDomain:
    """Return the error that says that `subject`, which may be a `Message`, violates `limit`."""
    return OutsideDomain(
        Message(subject, f" is outside this network's domain ({limit}). ", format_epg_remedy())
    )


def _check_in_range(name: str, value: ArrayLike, limits: DomainRange) -> None:
    """Raise `OutsideDomain` for the first element of `value` that is outside `limits`."""
    values = np.asarray(value)
    low, high = limits
    is_outside = (values < low * (1 - _RANGE_TOLERANCE)) | (values > high * (1 + _RANGE_TOLERANCE))
    if is_outside.any():
        subject = validation.format_first_invalid(name, values, is_outside)
        raise _create_domain_error(subject, f"{low:g} to {high:g}")


@dataclass(frozen=True)
class Domain:
    """The sequences and tissues on which a network was trained.

    The field names are keys in network files, and the `repr` is hashed into checkpoints.

    Attributes:
        t1_ms: The range of T1.
        t2_ms: The range of T2.
        flip_deg: The range of flip angle times B1.
        tr_ms: The range of TR. Longer ones contain pauses, and must be the minority.
        pause_ms: The longest pause.
        ti_ms: The range of the time that the preparations before a pulse take, with their delays.
        inversion_efficiency: The range of the efficiency of ideal inversions.
        late_inversions: Whether inversions may come before any pulse, or only before the first.
        t2_above_t1: Whether the whole T1-T2 rectangle is covered, or only T2 <= T1.
        preparations: Whether any preparation is covered, or only ideal inversions. If so, the network is
            a residual one, which corrects coarse EPG signals.
        bound_fraction: Its range, or None for a network with one pool.
        exchange_per_s: Its range, or None for a network with one pool.
        bound_t1_ms: Its range, or None for a network with one pool.
        spoiler_cycles_per_slice: The spoiler of every example.
    """

    t1_ms: DomainRange = (100, 5000)
    t2_ms: DomainRange = (10, 2000)
    flip_deg: DomainRange = (0, 120)
    tr_ms: DomainRange = (4, 25)
    pause_ms: float = 4000
    ti_ms: DomainRange = (8, 400)
    inversion_efficiency: DomainRange = (0.85, 1)
    late_inversions: bool = True
    t2_above_t1: bool = True
    preparations: bool = False
    bound_fraction: DomainRange | None = None
    exchange_per_s: DomainRange | None = None
    bound_t1_ms: DomainRange | None = None
    spoiler_cycles_per_slice: float | None = None

    @classmethod
    def from_name(cls, name: str, pulse: Pulse, spoiler_cycles_per_slice: float | None = None) -> "Domain":
        """Create a standard domain, without the times that are too short for `pulse`.

        Args:
            name: One of `DOMAIN_NAMES`.
            pulse: The RF pulse of every example.
            spoiler_cycles_per_slice: The spoiler of every example.

        Raises:
            ValueError: If `pulse` is too long.
        """
        if pulse.duration_ms > _MAX_PULSE_DURATION_MS:
            raise ValueError(
                Message(
                    f"pulse lasts {pulse.duration_ms:g} ms, ",
                    f"and networks learn up to {_MAX_PULSE_DURATION_MS} ms. ",
                    format_epg_remedy(),
                )
            )
        min_tr_ms = pulse.duration_ms + _MIN_READOUT_TIME_MS
        wide = cls(tr_ms=(max(4, min_tr_ms), 25), spoiler_cycles_per_slice=spoiler_cycles_per_slice)
        paper = replace(
            wide,
            tr_ms=(max(5, min_tr_ms), 20),
            pause_ms=0,
            ti_ms=(20, 20),
            inversion_efficiency=(1, 1),
            late_inversions=False,
            t2_above_t1=False,
        )
        min_ti_ms = max(2, pulse.duration_ms / 2)
        prepared = replace(wide, preparations=True, ti_ms=(min_ti_ms, 2000), inversion_efficiency=(0, 1))
        transfer = replace(
            prepared, bound_fraction=(0, 0.25), exchange_per_s=(10, 60), bound_t1_ms=(300, 1500)
        )
        return {"paper": paper, "wide": wide, "prepared": prepared, "transfer": transfer}[name]

    @property
    def pool_parameters(self) -> tuple[str, ...]:
        """The bound pool's parameters that the network takes."""
        return _POOL_PARAMETERS if self.bound_fraction else ()

    @property
    def derivative_names(self) -> tuple[str, ...]:
        """The parameters for which the network gives derivatives."""
        return (*RELAXATION_PARAMETERS, *self.pool_parameters[:1])

    @property
    def output_count(self) -> int:
        """The number of the network's outputs: the signal and its derivatives."""
        return 1 + len(self.derivative_names)

    def check_tissues(self, tissues: Tissues, derivative_names: tuple[str, ...]) -> None:
        """Check the tissues and derivatives of a request.

        Args:
            tissues: The tissues.
            derivative_names: The parameters whose derivatives are requested.

        Raises:
            OutsideDomain: For the first parameter or derivative outside the domain.
        """
        for name in tissues.extras:
            is_pool_parameter = name in (*_POOL_PARAMETERS, "bound_absorption_us")
            is_unused = is_pool_parameter and not needs_bound_pool(tissues, derivative_names)
            if name not in self.pool_parameters and not is_unused:
                supported = ", ".join((*BASIC_PARAMETERS, *self.pool_parameters))
                raise _create_domain_error(name, f"it takes {supported}")
        for name in derivative_names:
            if name not in self.derivative_names:
                supported = ", ".join(self.derivative_names)
                raise _create_domain_error(f"The derivative for {name}", f"it gives those for {supported}")
        for name in (*RELAXATION_PARAMETERS, *self.pool_parameters):
            _check_in_range(name, getattr(tissues, name), getattr(self, name))
        if not self.t2_above_t1:
            is_above_t1 = tissues.t2_ms > tissues.t1_ms
            if is_above_t1.any():
                subject = validation.format_first_invalid("t2_ms", tissues.t2_ms, is_above_t1)
                raise _create_domain_error(subject, "at most T1")

    def check_flips(self, sequences: list[Sequence], tissues: Tissues) -> None:
        """Check the flip angles of a request, at its highest B1.

        Args:
            sequences: Equally long sequences.
            tissues: The tissues.

        Raises:
            OutsideDomain: For the first flip angle outside the domain.
        """
        max_b1 = tissues.b1.max(initial=0)
        flip_deg = np.stack([sequence.flip_deg for sequence in sequences]) * max_b1
        name = "flip_deg" if max_b1 == 1 else f"b1 ({max_b1:g}) x flip_deg"
        _check_in_range(name, flip_deg if len(sequences) > 1 else flip_deg[0], self.flip_deg)

    def check_timing(self, sequence: Sequence) -> None:
        """Check everything in a sequence except its flip angles and its pulse.

        Args:
            sequence: The sequence.

        Raises:
            OutsideDomain: For the first setting outside the domain.
        """
        self._check_extras(sequence)
        self._check_spoiler(sequence)
        _check_constant_phase_step(sequence)
        _check_in_range("tr_ms", sequence.tr_ms[:-1], (self.tr_ms[0], self.tr_ms[1] + self.pause_ms))
        if len(sequence) > 1:
            _check_in_range("the median of tr_ms", np.median(sequence.tr_ms[:-1]), self.tr_ms)
        self._check_preparations(sequence)

    def _check_extras(self, sequence: Sequence) -> None:
        for name in sequence.extras:
            if name not in _SUPPORTED_SEQUENCE_EXTRAS:
                raise _create_domain_error(f"A sequence with {name}", "gradient-spoiled gradient echoes")
        if "preparations" in sequence.extras and not self.preparations:
            raise OutsideDomain(
                Message(
                    "This network has learned ideal inversions of one efficiency, ",
                    "and no other preparations. ",
                    _format_training_remedy(),
                    ", read a Pulseq file's inversions as ideal with ",
                    format_keyword("inversion_efficiency", 1),
                    ", or ",
                    format_epg_remedy(),
                )
            )

    def _check_spoiler(self, sequence: Sequence) -> None:
        cycles = sequence.spoiler_cycles_per_slice
        trained_cycles = self.spoiler_cycles_per_slice
        min_fast_cycles = _FAST_SPOILER_RATIO * sequence.pulse.time_bandwidth
        if all(value is None or abs(value) >= min_fast_cycles for value in (cycles, trained_cycles)):
            return
        if (
            cycles is None
            or trained_cycles is None
            or abs(cycles - trained_cycles) > _SPOILER_TOLERANCE * abs(trained_cycles)
        ):
            raise OutsideDomain(
                Message(
                    f"spoiler_cycles_per_slice = {cycles} is not the one that this network learned, ",
                    f"{trained_cycles}. ",
                    _format_training_remedy(),
                    ", or ",
                    format_epg_remedy(),
                )
            )

    def _check_preparations(self, sequence: Sequence) -> None:
        for index, preparations in sequence.preparations.items():
            name = "ti_ms" if index in sequence.ti_ms else f"the time in ms of preparations[{index}]"
            _check_in_range(name, compute_total_duration_ms(preparations), self.ti_ms)
        if sequence.ti_ms:
            _check_in_range("inversion_efficiency", sequence.inversion_efficiency, self.inversion_efficiency)
            last_index = max(sequence.ti_ms)
            if last_index > 0 and not self.late_inversions:
                raise _create_domain_error(f"ti_ms before pulse {last_index}", "only before the first pulse")


def _check_constant_phase_step(sequence: Sequence) -> None:
    if not sequence.phase_steps_deg.any():
        return
    if sequence.spoiler_cycles_per_slice is not None:
        raise _create_domain_error(
            "phase_deg that changes, with a spoiler along the slice,", "a constant phase"
        )
    raise _create_domain_error("phase_deg with changing steps, as in RF spoiling,", "a constant step")


def needs_bound_pool(tissues: Tissues, derivative_names: tuple[str, ...]) -> bool:
    """Return whether a request needs a bound pool. Without one, the pool's other parameters have no effect.

    Args:
        tissues: The tissues.
        derivative_names: The parameters whose derivatives are requested.
    """
    return "bound_fraction" in (*tissues.extras, *derivative_names)


def is_prepared_scan(sequence: Sequence) -> bool:
    """Return whether `sequence` needs a residual network, or is far more accurate with one.

    It does if it has preparations other than the general network's inversions, or frequent pauses or
    inversions.
    """
    if "preparations" in sequence.extras:
        return True
    general = Domain()
    min_ti_ms, max_ti_ms = general.ti_ms
    if any(not min_ti_ms <= ti_ms <= max_ti_ms for ti_ms in sequence.ti_ms.values()):
        return True
    if sequence.ti_ms and sequence.inversion_efficiency < general.inversion_efficiency[0]:
        return True
    pause_count = int(np.count_nonzero(sequence.tr_ms[:-1] > general.tr_ms[1]))
    late_inversion_count = sum(index > 0 for index in sequence.ti_ms)
    return max(pause_count, late_inversion_count) > max(len(sequence) / _PULSES_PER_INTERRUPTION, 1)
