"""The Cramér-Rao bound on any tissue parameters, and on PD."""

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils import fisher, linalg, validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import FloatArray, IndexArray
from epgnet.interpolation import Interpolated
from epgnet.parameters import PARAMETERS, RELAXATION_PARAMETERS, validate_parameter_names
from epgnet.request import has_real_signals, validate_sequences
from epgnet.sequence import Sequence
from epgnet.simulator import Derivatives, Sequences, Simulator, simulate_stacked
from epgnet.tissues import Tissues

#: The number of signal and derivative values in one call of the simulator. It trades memory against calls.
_BLOCK_VALUE_COUNT = 2**25


class Bounds:
    """Standard deviations for each tissue, with PD = 1.

    Each unknown parameter is an attribute in its own unit, as in `bounds.t2_ms` or `bounds.b1`. So is `pd`,
    for the magnitude of PD. `vars(bounds)` lists them all.

    Args:
        t1_ms: The standard deviation of T1, or None if T1 is known.
        t2_ms: That of T2, or None if T2 is known.
        pd: That of the magnitude of PD.
        **others: Those of any other unknown parameters, by name.
    """

    pd: FloatArray

    def __init__(
        self,
        t1_ms: FloatArray | None = None,
        t2_ms: FloatArray | None = None,
        pd: FloatArray | None = None,
        **others: FloatArray,
    ) -> None:
        deviations = {"t1_ms": t1_ms, "t2_ms": t2_ms, **others, "pd": pd}
        vars(self).update({name: values for name, values in deviations.items() if values is not None})

    @classmethod
    def of(cls, deviations: FloatArray, unknown: tuple[str, ...], tissues: Tissues) -> "Bounds":
        """Convert standard deviations of the parameters' coordinates to the tissues' shape and units.

        Args:
            deviations: The standard deviations (..., tissues, unknowns + 1), with that of PD last. For times
                and rates they are those of the natural logarithm.
            unknown: The names of the unknown parameters.
            tissues: The tissues, broadcast to one shape.

        Returns:
            Bounds whose arrays have the leading axes of `deviations`, followed by the tissues' shape.
        """
        shape = (len(unknown) + 1, *deviations.shape[:-2], *tissues.shape)
        *columns, pd = np.moveaxis(deviations, -1, 0).reshape(shape)
        parameter_deviations = {
            name: column * get_coordinate_scale(tissues, name)
            for name, column in zip(unknown, columns, strict=True)
        }
        return cls(pd=pd, **parameter_deviations)

    def __getattr__(self, name: str) -> FloatArray:
        if name not in PARAMETERS:
            raise AttributeError(f"Bounds has no {name}.")
        raise AttributeError(
            Message(
                f"Bounds has no {name}, which was taken as known. Add it to ", format_keyword("unknown"), "."
            )
        )

    def __repr__(self) -> str:
        return f"Bounds({', '.join(f'{name}={values!r}' for name, values in vars(self).items())})"


def crlb(
    sequence: Sequences,
    simulator: Simulator,
    t1_ms: ArrayLike,
    t2_ms: ArrayLike,
    noise: float = 0.01,
    b1: ArrayLike = 1.0,
    *,
    unknown: Derivatives = RELAXATION_PARAMETERS,
    **others: ArrayLike,
) -> Bounds:
    """Compute the least standard deviation of any unbiased estimate of the unknown parameters and PD.

    This is the root of the diagonal of `noise^2 inv(Re(J^H J))`, where J holds the derivatives of the
    signal. PD is always unknown, and so is its phase.

    Args:
        sequence: One sequence, or a list of them, which adds a first axis.
        simulator: Gives the signals and their derivatives.
        t1_ms: The tissues' T1.
        t2_ms: Their T2.
        noise: The standard deviation of each sample's real and imaginary part, for PD = 1.
        b1: Their B1.
        unknown: The names of the parameters that are fitted. All others are taken as known.
        **others: Any other parameters, as in `b0_hz=10`. All of them broadcast together.

    Returns:
        The bounds, in the tissues' shape and in each parameter's unit. Parameters that the sequence cannot
        distinguish get +inf, and a tissue that holds NaN gets NaN.

    Raises:
        ValueError: If an argument is invalid, or outside the domain of `simulator`.
    """
    validation.check_type("simulator", simulator, Simulator, "EPG() or Surrogate()")
    sequences = validate_sequences(sequence)
    noise = validate_noise(noise)
    unknown = validate_unknown(unknown)
    tissues, valid_indices = validate_tissues_allowing_nan(t1_ms=t1_ms, t2_ms=t2_ms, b1=b1, **others)

    valid_tissues = tissues.flatten().take(valid_indices)
    variances = np.full((len(sequences), tissues.size, len(unknown) + 1), np.nan)
    variances[:, valid_indices] = compute_variance_bounds(sequences, simulator, valid_tissues, unknown)
    if isinstance(sequence, Sequence):
        variances = variances[0]
    return Bounds.of(noise * np.sqrt(variances), unknown, tissues)


def compute_variance_bounds(
    sequences: tuple[Sequence, ...], simulator: Simulator, tissues: Tissues, unknown: tuple[str, ...]
) -> FloatArray:
    """Compute the Cramér-Rao bound on each variance, for noise of unit variance.

    Args:
        sequences: Sequences with equally many samples.
        simulator: Gives the signals and their derivatives.
        tissues: The tissues, flattened.
        unknown: The names of the unknown parameters.

    Returns:
        The variances (sequences, tissues, unknowns + 1) of the unknowns' coordinates, and then of PD.
    """
    first_sequence = sequences[0]
    output_count = len(unknown) + 1
    variances = np.empty((len(sequences), tissues.size, output_count))
    if isinstance(simulator, Interpolated):
        for sequence, out in zip(sequences, variances, strict=True):
            simulator.fitted(sequence, tissues, unknown).fill_summaries(
                out, tissues, fisher.compute_variances
            )
    else:
        batch = sequences if len(sequences) > 1 else first_sequence
        values_per_tissue = output_count * len(sequences) * first_sequence.n_samples
        for block in linalg.split_into_blocks(tissues.size, values_per_tissue, _BLOCK_VALUE_COUNT):
            variances[:, block] = fisher.compute_variances(
                simulate_stacked(simulator, batch, tissues.take(block), unknown)
            )

    values_per_sample = 1 if has_real_signals(first_sequence, tissues, unknown) else 2
    if first_sequence.n_samples * values_per_sample < output_count:  # fewer measurements than unknowns
        variances[:] = np.inf
    return variances


def get_coordinate_scale(tissues: Tissues, name: str) -> FloatArray | float:
    """Return the derivative of the parameter `name` with respect to its coordinate, for each tissue."""
    return getattr(tissues, name) if PARAMETERS[name].is_logarithmic else 1


def validate_noise(noise: float) -> float:
    """Return `noise` as a float, or raise `ValueError` if it is no standard deviation for PD = 1."""
    return validation.check_scalar("noise", noise, 1e-12, 100, too_high_remedy="Give it relative to PD = 1.")


def validate_unknown(unknown: Derivatives) -> tuple[str, ...]:
    """Check a choice of unknown parameters.

    Args:
        unknown: Their names. PD is always unknown, so `"pd"` may be among them or not.

    Returns:
        The names without `"pd"`, in the order of `PARAMETERS`.

    Raises:
        ValueError: If a name is not that of a tissue parameter, or if there is none.
    """
    if isinstance(unknown, list | tuple):
        unknown = [name for name in unknown if not (isinstance(name, str) and name == "pd")]
    names = validate_parameter_names("unknown", unknown)
    if not names:
        raise ValueError(f"unknown names no tissue parameter. Choose among {', '.join(PARAMETERS)}.")
    return names


def validate_tissues_allowing_nan(**parameter_values: ArrayLike) -> tuple[Tissues, IndexArray]:
    """Check tissues that may hold NaN.

    Args:
        **parameter_values: The values of each tissue parameter, by name.

    Returns:
        The broadcast tissues, and the flat indices of those that hold no NaN.

    Raises:
        ValueError: If a name is not that of a parameter, a value is out of range, or shapes do not broadcast.
    """
    arrays = {name: validation.check_numeric(name, values) for name, values in parameter_values.items()}
    lowest_values = {name: parameter.low for name, parameter in PARAMETERS.items()}
    arrays_without_nan = {
        name: np.where(np.isnan(array), lowest_values.get(name, 0), array) for name, array in arrays.items()
    }
    Tissues.from_arguments(**arrays_without_nan)
    tissues = Tissues(arrays).broadcast()
    return tissues, np.flatnonzero(~np.isnan(sum(tissues.values())))
