"""The validated arguments of `reconstruct` that are the same for all slices."""

from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from epgnet._utils import validation
from epgnet._utils.types import Array
from epgnet.fitting.dictionary import Dictionary
from epgnet.reconstruction.basis import validate_basis
from epgnet.reconstruction.kspace import MAX_COILS

#: The default without smoothing. Further iterations of least squares only amplify noise.
_LEAST_SQUARES_ITERATION_COUNT = 20
#: This many principal components represent the signals of usual trains to about 2%.
_MIN_UNTRUNCATED_RANK = 8


@dataclass(frozen=True)
class ReconstructionSettings:
    """The basis and the solver's options.

    Attributes:
        basis: The temporal basis (rank, samples).
        phase_deg: Each sample's RF phase, if the basis came from a dictionary.
        smoothing: The factor on the penalty.
        iteration_count: The number of iterations, or None to iterate until convergence.
        channel_count: The most channels to keep, or None to choose their number from the data.
        is_truncated: Whether the caller cut the basis to so few rows that it may not represent the signals.
    """

    basis: Array
    phase_deg: Array | None
    smoothing: float
    iteration_count: int | None
    channel_count: int | None
    is_truncated: bool

    @classmethod
    def from_arguments(
        cls,
        basis: Dictionary | ArrayLike,
        sample_count: int,
        smoothing: float,
        iteration_count: int | None,
        channel_count: int | None,
    ) -> Self:
        """Validate the arguments of `reconstruct`.

        Args:
            basis: A dictionary, or rows (rank, samples).
            sample_count: The number of samples in the data.
            smoothing: The factor on the penalty.
            iteration_count: The argument `iterations`.
            channel_count: The argument `channels`.

        Returns:
            The settings.

        Raises:
            ValueError: If an argument is out of range, or `basis` does not have `sample_count` samples.
        """
        smoothing = validation.check_scalar("smoothing", smoothing, 0, 100)
        if iteration_count is not None:
            iteration_count = validation.check_integer("iterations", iteration_count, 1, 1000)
        elif not smoothing:
            iteration_count = _LEAST_SQUARES_ITERATION_COUNT
        if channel_count is not None:
            channel_count = validation.check_integer("channels", channel_count, 1, MAX_COILS)

        basis_vectors = validate_basis(basis, sample_count)
        phase_deg = None
        available_rank = len(basis_vectors)
        if isinstance(basis, Dictionary):
            phase_deg = basis.sequence.phase_deg[basis.sequence.sampled]
            available_rank = basis.atoms.shape[1]
        is_truncated = available_rank < min(_MIN_UNTRUNCATED_RANK, sample_count)
        return cls(basis_vectors, phase_deg, smoothing, iteration_count, channel_count, is_truncated)
