"""The kernel for the Bloch equation through a waveform, in float64, with one spin in each SIMD lane."""

from functools import cache, partial
from typing import Any

import numpy as np
from numba import types

from epgnet._compiler.dual import Number
from epgnet._compiler.jit import Compilable, bind_globals, compile_kernel
from epgnet._compiler.simd import LANES, SimdVector, as_vector_pointer, compile_simd_formula, offset_pointer
from epgnet._compiler.trace import Argument
from epgnet._utils.types import FloatArray
from epgnet.epg import operators
from epgnet.epg.kernels.config import KernelConfig
from epgnet.epg.kernels.formulas import Floats
from epgnet.epg.operators import AffineMatrix, TissueRates, compose_matrices

# The columns of a step: its fraction of the duration, its RF, three corrections for merged samples
# (see `bloch.build_steps`), and the integral of its squared RF.
_TIME_FRACTION, _RF_X, _RF_Y, _MOMENT_X, _MOMENT_Y, _TWIST, _RF_ENERGY = range(7)
_FLOAT64_LANES = LANES // 2
#: In each compiled copy of `_solve_spins`: the methods of `_StepFormulas`.
SOLVER: Any = None


class _StepFormulas:
    """The formulas for the last `column_count` columns of a waveform's affine matrix."""

    def __init__(self, config: KernelConfig, column_count: int) -> None:
        self._config = config
        self._column_count = column_count

    def create_identity(self) -> Floats:
        """Return the matrix before the first step."""
        size = self._config.pool_count + 3
        columns = range(size - self._column_count, size)
        return self._config.flatten_numbers([[int(i == j) for j in columns] for i in range(size - 1)])

    def compute_half_relaxation(self, tissue: Argument, step: Argument, duration_ms: Argument) -> Floats:
        """Return the evolution over half of a step."""
        rates = self._config.read_rates(tissue)
        return self._config.flatten_numbers(operators.relax(rates, step[_TIME_FRACTION] * duration_ms / 2))

    def apply_step(
        self, matrix: Argument, relaxation: Argument, tissue: Argument, precession: Argument, step: Argument
    ) -> Floats:
        """Return `matrix` after a step: half of the relaxation, the rotation, and the other half."""
        config = self._config
        rates = config.read_rates(tissue)
        precession_rad = next(config.read_numbers(precession))
        squared_b1 = rates.b1 * rates.b1
        x = rates.b1 * (step[_RF_X] - precession_rad * step[_MOMENT_Y])
        y = rates.b1 * (step[_RF_Y] + precession_rad * step[_MOMENT_X])
        z = precession_rad * step[_TIME_FRACTION] + squared_b1 * step[_TWIST]
        rotation = operators.build_rotation_matrix(rates, x, y, z, squared_b1 * step[_RF_ENERGY])
        half = config.read_evolution(relaxation).matrix
        result = config.read_matrix(matrix, self._column_count)
        for factor in (half, rotation, half):
            result = compose_matrices(factor, result)
        return config.flatten_numbers(result)

    def write_matrix(self, out: Argument, matrix: Argument) -> None:
        """Store `matrix` in `out`."""
        self._config.write_numbers(out, self._config.read_matrix(matrix, self._column_count))


@cache
def _get_kernel(config: KernelConfig, column_count: int) -> Compilable:
    compile_formula = partial(compile_simd_formula, vector_type=SimdVector(_FLOAT64_LANES, types.float64))
    formulas = _StepFormulas(config, column_count)
    names = ("create_identity", "compute_half_relaxation", "apply_step", "write_matrix")
    namespace = {name: compile_formula(getattr(formulas, name)) for name in names}
    return compile_kernel(bind_globals(_solve_spins, (*config, column_count), SOLVER=namespace))


def _solve_spins(
    out: FloatArray, tissues: FloatArray, precessions: FloatArray, steps: FloatArray, duration_ms: float
) -> None:
    """Fill `out` with each spin's matrix. The first three arrays are (registers, floats, lanes)."""
    for index in range(len(out)):
        tissue = offset_pointer(as_vector_pointer(tissues), index * tissues.shape[1])
        precession = offset_pointer(as_vector_pointer(precessions), index * precessions.shape[1])
        matrix = SOLVER.create_identity()
        relaxation = SOLVER.compute_half_relaxation(tissue, offset_pointer(steps, 0), duration_ms)
        for step_index in range(len(steps)):
            step = offset_pointer(steps, step_index * steps.shape[1])
            if step_index == len(steps) - 1:  # the only one that may be shorter
                relaxation = SOLVER.compute_half_relaxation(tissue, step, duration_ms)
            matrix = SOLVER.apply_step(matrix, relaxation, tissue, precession, step)
        SOLVER.write_matrix(offset_pointer(as_vector_pointer(out), index * out.shape[1]), matrix)


def apply_steps(
    config: KernelConfig,
    steps: FloatArray,
    duration_ms: float,
    rates: TissueRates,
    precession_rad: Number,
    column_count: int,
) -> AffineMatrix:
    """Return the affine matrix of a waveform, for every spin.

    Args:
        config: The tangents that the numbers carry, and whether there is a bound pool.
        steps: The waveform, from `bloch.build_steps`.
        duration_ms: Its length.
        rates: The tissues. Their arrays broadcast with `precession_rad`, to the shape of each entry.
        precession_rad: The angle by which spins turn about z during the whole waveform.
        column_count: How many of the matrix's columns to compute, counted from the last.
    """
    columns = config.flatten_numbers(precession_rad) + config.flatten_rates(rates)
    floats = np.array(np.broadcast_arrays(*columns), np.float64)
    spin_count = floats[0].size
    padded_indices = np.arange(spin_count + -spin_count % _FLOAT64_LANES)
    padded = floats.reshape(len(floats), -1).take(padded_indices, axis=1, mode="clip")
    registers = padded.reshape(len(floats), -1, _FLOAT64_LANES).swapaxes(0, 1)
    precessions = registers[:, : config.number_size].copy()
    tissues = registers[:, config.number_size :].copy()
    float_count = (config.pool_count + 2) * column_count * config.number_size
    out = np.empty((len(registers), float_count, _FLOAT64_LANES))
    _get_kernel(config, column_count)(out, tissues, precessions, steps, duration_ms)
    entries = out.swapaxes(0, 1).reshape(float_count, -1)[:, :spin_count]
    return config.read_matrix(entries.reshape(-1, *floats.shape[1:]), column_count)
