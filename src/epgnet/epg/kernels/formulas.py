"""The operators, applied to a voxel's memory. Each method is traced, and compiled for the CPU or the GPU.

The arguments of the methods are flat rows of floats, in registers or in memory, or indices into those:

- `tissue`: the rates, and then the `FreeEvolution` of each event at zero flip.
- `row`: a row of the schedule.
- `series`: for each pulse, the Chebyshev coefficients of its matrix as a function of the flip angle.
- `states`: all F and Z states. `plus_index`, `minus_index` and `z_index` point to those of one order.
"""

from itertools import islice
from typing import Any

from epgnet._compiler.dual import Number, OuterDual
from epgnet._compiler.jit import Compilable, Compiler
from epgnet._compiler.trace import Argument
from epgnet._compiler.types import Pointer
from epgnet.epg import operators
from epgnet.epg.kernels.config import KernelConfig
from epgnet.epg.kernels.task import (
    DIFFUSION_WEIGHT,
    DIFFUSION_WEIGHT_AT_ECHO,
    ECHO_MS,
    EVENT_INDEX,
    FLIP_RAD,
    PHASE_COS,
    PHASE_SIN,
    PULSE_INDEX,
    WAIT_MS,
)
from epgnet.epg.operators import ComplexPair, FreeEvolution

#: What a formula returns, which the compiled function gives as one tuple.
type Floats = list[Any]

#: Chebyshev's recurrence holds x and the last two polynomials of x.
_RECURRENCE_LENGTH = 3


def get_flip_power(row_index: int, column_index: int) -> int:
    """Return the power of the flip angle that the pulse table divides out of an entry of a pulse's matrix."""
    return 1 if (row_index < 2) != (column_index < 2) else 2


class EventFormulas:
    """The affine matrix of one row: the wait, the step in RF phase, and the pulse or preparation.

    A pulse's matrix is a Chebyshev series in its flip angle. While that is summed, `sums` holds the state of
    the recurrence, and then each entry's sum so far.

    Args:
        config: The kind of physics.
        has_flip_tangent: Whether the matrix is followed by its derivative with respect to the flip angle.
    """

    def __init__(self, config: KernelConfig, has_flip_tangent: bool = False) -> None:
        self.config = config
        self._has_flip_tangent = has_flip_tangent
        # The polynomials have tangents only if B1 does.
        self._recurrence_config = config if config.has_b1_tangent else KernelConfig()

    def _scale_flip(self, tissue: Argument, row: Argument) -> Number:
        flip = OuterDual(row[FLIP_RAD], 1) if self._has_flip_tangent else row[FLIP_RAD]
        return self.config.read_rates(tissue).b1 * flip

    def _flatten_numbers(self, numbers: list[Number], config: KernelConfig) -> Floats:
        """Return the floats of `numbers`, and then those of their derivatives for the flip, if any."""
        if not self._has_flip_tangent:
            return config.flatten_numbers(numbers)
        values = [number.value if isinstance(number, OuterDual) else number for number in numbers]
        tangents = [number.tangents[0] if isinstance(number, OuterDual) else 0 for number in numbers]
        return config.flatten_numbers(values, tangents)

    def _read_numbers(self, sums: Argument, start: int, count: int, config: KernelConfig) -> list[Number]:
        """Read `count` numbers that `_flatten_numbers` put at `start`."""
        stored_count = count * (1 + self._has_flip_tangent)
        floats = [sums[start + index] for index in range(stored_count * config.number_size)]
        numbers = list(islice(config.read_numbers(floats), stored_count))
        return list(map(OuterDual, numbers, numbers[count:])) if self._has_flip_tangent else numbers

    def _read_sums(self, sums: Argument) -> tuple[list[Number], list[Number]]:
        recurrence = self._read_numbers(sums, 0, _RECURRENCE_LENGTH, self._recurrence_config)
        start = _RECURRENCE_LENGTH * (1 + self._has_flip_tangent) * self._recurrence_config.number_size
        return recurrence, self._read_numbers(sums, start, self.config.matrix_entry_count, self.config)

    def _flatten_sums(self, recurrence: list[Number], entries: list[Number]) -> Floats:
        return self._flatten_numbers(recurrence, self._recurrence_config) + self._flatten_numbers(
            entries, self.config
        )

    def start_series(
        self, tissue: Argument, row: Argument, flip_scale: Argument, series: Argument, index: Argument
    ) -> Floats:
        """Return the sums of the first term, which is at `index`."""
        flip = self._scale_flip(tissue, row)
        x = flip * flip * flip_scale - 1
        entries = list(islice(self.config.read_numbers(series[index:]), self.config.matrix_entry_count))
        return self._flatten_sums([x, 1, x], entries)

    def add_series_term(self, sums: Argument, series: Argument, index: Argument) -> Floats:
        """Return the sums with the term at `index` added."""
        (x, previous, polynomial), totals = self._read_sums(sums)
        coefficients = self.config.read_numbers(series[index:])
        entries = [total + polynomial * next(coefficients) for total in totals]
        return self._flatten_sums([x, polynomial, (x + x) * polynomial - previous], entries)

    def assemble_event_matrix(
        self, sums: Argument, tissue: Argument, row: Argument, relaxation: Argument, index: Argument
    ) -> Floats:
        """Add the event at zero flip, `tissue[index:]`, and put the wait and the phase step before it."""
        config = self.config
        flip = self._scale_flip(tissue, row)
        flip_powers = {1: flip, 2: flip * flip}
        totals = iter(self._read_sums(sums)[1])
        event = [
            [entry + next(totals) * flip_powers[get_flip_power(i, j)] for j, entry in enumerate(matrix_row)]
            for i, matrix_row in enumerate(config.read_evolution(tissue[index:]).matrix)
        ]
        transverse, longitudinal = config.read_evolution(relaxation)
        phase_step = (row[PHASE_COS], 0 if config.is_real else -row[PHASE_SIN])
        before = FreeEvolution(operators.multiply_complex(transverse, phase_step), longitudinal)
        matrix = operators.compose_matrices(event, before.matrix)
        return self._flatten_numbers([entry for matrix_row in matrix for entry in matrix_row], config)

    def compile_event(self, compile_formula: Compiler, compile_function: Compiler) -> Compilable:
        """Return the function that gives a row's matrix, for the device whose two compilers these are."""
        start_series = compile_formula(self.start_series)
        add_series_term = compile_formula(self.add_series_term)
        assemble_event_matrix = compile_formula(self.assemble_event_matrix)
        matrix_size = self.config.matrix_size
        rates_size = self.config.rates_size
        evolution_size = self.config.evolution_size

        def compute_event_matrix(
            tissue: Pointer,
            row: Pointer,
            relaxation: Pointer,
            series: Pointer,
            term_count: int,
            flip_scale: float,
        ) -> Pointer:
            start = int(row[PULSE_INDEX]) * term_count * matrix_size
            sums = start_series(tissue, row, flip_scale, series, start)
            for term in range(1, term_count):
                sums = add_series_term(sums, series, start + term * matrix_size)
            evolution_index = rates_size + int(row[EVENT_INDEX]) * evolution_size
            return assemble_event_matrix(sums, tissue, row, relaxation, evolution_index)

        return compile_function(compute_event_matrix)


class StateFormulas:
    """What a row does to the states, for the physics of one `config`."""

    def __init__(self, config: KernelConfig) -> None:
        self.config = config

    def compute_relaxation(self, tissue: Argument, row: Argument) -> Floats:
        """Return the evolution between the last event and this one."""
        return self.config.flatten_numbers(operators.relax(self.config.read_rates(tissue), row[WAIT_MS]))

    def compute_echo_decay(self, tissue: Argument, row: Argument) -> Floats:
        """Return the factor on the transverse states from the event's end to the readout."""
        evolution = operators.relax(self.config.read_rates(tissue), row[ECHO_MS])
        return self.config.flatten_numbers(evolution.transverse)

    def clear_state(self, states: Argument, index: Argument) -> None:
        """Set the state at `index` to zero."""
        state = states[index:]
        for offset in range(self.config.state_size):
            state[offset] = 0

    def copy_state(self, states: Argument, target_index: Argument, source_index: Argument) -> None:
        """Copy one state."""
        target = states[target_index:]
        source = states[source_index:]
        for offset in range(self.config.state_size):
            target[offset] = source[offset]

    def set_equilibrium(self, tissue: Argument, states: Argument) -> None:
        """Set Z(0), with which `states` begins, to its value at rest."""
        pools = operators.get_equilibrium(self.config.read_rates(tissue))
        self.config.write_numbers(
            states, [[2 * m0] if self.config.is_on_axis else [2 * m0, 0] for m0 in pools]
        )

    def mix_order_zero(self, matrix: Argument, states: Argument, f0_index: Argument) -> None:
        """Apply `matrix` to order 0, which alone regrows."""
        config = self.config
        f0 = states[f0_index:]
        mixed = operators.mix(config.read_matrix(matrix), config.read_order(f0, f0, states), m0=1)
        config.write_order(f0, f0, states, mixed)

    def mix_order(
        self,
        matrix: Argument,
        states: Argument,
        plus_index: Argument,
        minus_index: Argument,
        z_index: Argument,
    ) -> None:
        """Apply `matrix` to any other order."""
        config = self.config
        memory = (states[plus_index:], states[minus_index:], states[z_index:])
        config.write_order(*memory, operators.mix(config.read_matrix(matrix), config.read_order(*memory)))

    def diffuse_order(
        self,
        tissue: Argument,
        row: Argument,
        k: Argument,
        states: Argument,
        plus_index: Argument,
        minus_index: Argument,
        z_index: Argument,
    ) -> None:
        """Let order `k` diffuse until the next spoiler."""
        config = self.config
        memory = (states[plus_index:], states[minus_index:], states[z_index:])
        b_value = k * k * row[DIFFUSION_WEIGHT]
        config.write_order(
            *memory, operators.apply_diffusion(config.read_rates(tissue), config.read_order(*memory), b_value)
        )

    def turn_isochromat(self, states: Argument, f0_index: Argument, readout_weights: Argument) -> None:
        """Apply a spoiler to a single spin, whose factor follows its weight."""
        if not self.config.has_isochromats:
            return
        state = states[f0_index:]
        factor = (readout_weights[2], readout_weights[3])
        self.config.write_numbers(
            state, operators.multiply_complex(self.config.read_transverse(state), factor)
        )

    def create_zero_state(self) -> Floats:
        """Return an F of zero."""
        return [0] * self.config.state_size

    def apply_laguerre_shift(
        self,
        coefficients: Argument,
        coefficient_index: Argument,
        previous: Argument,
        states: Argument,
        index: Argument,
    ) -> Floats:
        """Turn the plain shift of the F at `index` into that of a stretched state, and return the result.

        `previous` is the result for the state below it.
        """
        size = self.config.state_size
        state = states[index:]
        weights = [coefficients[coefficient_index:][offset] for offset in range(3)]
        shifted = [
            operators.sum_products((state[i], state[size + i], previous[i]), weights) for i in range(size)
        ]
        for offset, part in enumerate(shifted):
            state[offset] = part
        return shifted

    def compute_readout_gain(
        self, tissue: Argument, row: Argument, decay: Argument, weight: Argument, k: Argument
    ) -> ComplexPair:
        """Return what F(`k`) is multiplied by in the signal. `weight` is its complex weight in the slice."""
        config = self.config
        real, imaginary = islice(config.read_numbers(decay), 2)
        factor: ComplexPair = (real, imaginary if config.has_off_resonance else 0)
        if config.spoiler_along_slice and config.has_diffusion:
            b_value = k * k * row[DIFFUSION_WEIGHT_AT_ECHO]
            (factor,) = operators.apply_diffusion(config.read_rates(tissue), [factor], b_value)
        return operators.multiply_complex(factor, (weight[0], weight[1] if config.spoiler_along_slice else 0))

    def create_zero_echo(self) -> Floats:
        """Return a sample of zero."""
        return [0] * self.config.echo_size

    def add_readout(
        self,
        echo: Argument,
        tissue: Argument,
        row: Argument,
        decay: Argument,
        k: Argument,
        states: Argument,
        index: Argument,
        readout_weights: Argument,
        weight_index: Argument,
    ) -> Floats:
        """Return `echo` plus the signal of F(`k`), which is at `index`."""
        config = self.config
        gain = self.compute_readout_gain(tissue, row, decay, readout_weights[weight_index:], k)
        signal = operators.read_signal(config.read_transverse(states[index:]), gain)
        totals = config.read_numbers(echo)
        return config.flatten_numbers([part + next(totals) for part in signal[: config.channel_count]])

    def write_echo(self, echoes: Argument, index: Argument, echo: Argument) -> None:
        """Store `echo` at `index`."""
        sample = echoes[index:]
        for offset in range(self.config.echo_size):
            sample[offset] = echo[offset]

    def accumulate_echo(self, echoes: Argument, index: Argument, echo: Argument) -> None:
        """Add `echo` to the sample at `index`."""
        sample = echoes[index:]
        for offset in range(self.config.echo_size):
            sample[offset] = sample[offset] + echo[offset]
