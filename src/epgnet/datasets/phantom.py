"""A numerical brain phantom. `brain_phantom.NOTICE` credits its source."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epgnet._utils import storage, validation
from epgnet._utils.types import Array, BoolArray, FloatArray
from epgnet.request import check_result_size
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Simulator, simulate_stacked
from epgnet.tissues import Tissues

#: The amount of white matter, grey matter and CSF in each voxel of 1 mm, as integers (rows, columns, 3).
PHANTOM_PATH = Path(__file__).with_name("brain_phantom.npz")
#: T1 (ms), T2 (ms) and PD of white matter, grey matter and CSF: round values that are typical at 3 T.
_TISSUE_PARAMETERS = np.array([[850, 60, 0.7], [1400, 90, 0.8], [4000, 1500, 1.0]])
#: The least height of a resampled phantom's field of view, which leaves a margin around the brain.
_FOV_HEIGHT_MM = 224
#: A resampled voxel is inside the brain if the brain covers more than this fraction of it.
_MIN_COVERAGE = 0.5


@dataclass(frozen=True, eq=False)
class Phantom:
    """The true maps (rows, columns) of a slice.

    Attributes:
        t1_ms: T1, which is NaN outside `mask`.
        t2_ms: T2, which is NaN outside `mask`.
        pd: The proton density, which is zero outside `mask`.
        mask: The voxels that hold tissue.
        white_matter: The voxels that are more than half white matter, or None if that is unknown.
        grey_matter: The same for grey matter.
        fractions: The fraction of each voxel's PD that each component holds (rows, columns, components), or
            None if that is unknown. It is zero outside `mask`.
        components: The `t1_ms` and `t2_ms` of those components, as `Dictionary.fit_fractions` takes them.
    """

    t1_ms: FloatArray
    t2_ms: FloatArray
    pd: FloatArray
    mask: BoolArray
    white_matter: BoolArray | None = None
    grey_matter: BoolArray | None = None
    fractions: FloatArray | None = None
    components: Mapping[str, FloatArray] | None = None

    def images(
        self,
        sequence: Sequence,
        simulator: Simulator,
        noise: float = 0.0,
        seed: int = 0,
        *,
        mixed: bool = False,
    ) -> Array:
        """Simulate fully sampled images.

        Args:
            sequence: The sequence to simulate.
            simulator: The simulator of the signals, such as `EPG()`.
            noise: The standard deviation in each real channel, for PD = 1.
            seed: The seed of the noise.
            mixed: Sum the signals of `components` by `fractions`. By default a voxel is one tissue, with its
                `t1_ms` and `t2_ms`.

        Returns:
            The images (rows, columns, samples). They are complex if the signals are, or if there is noise.

        Raises:
            ValueError: If an argument is invalid, or the images would not fit in memory.
        """
        validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
        validation.check_type("simulator", simulator, Simulator, "EPG()")
        noise = validation.check_scalar("noise", noise, 0, 100)
        check_result_size(sequence, self.mask.size, output_count=2)
        simulate_voxels = self._simulate_mixtures if mixed else self._simulate_single_tissues
        signals = simulate_voxels(sequence, simulator)
        images = np.zeros((*self.mask.shape, signals.shape[1]), np.complex64 if noise else signals.dtype)
        if noise:
            np.random.default_rng(seed).standard_normal(dtype=np.float32, out=images.view(np.float32))
            images *= noise
        images[self.mask] += signals * self.pd[self.mask, None].astype(np.float32)
        return images

    def _simulate_single_tissues(self, sequence: Sequence, simulator: Simulator) -> Array:
        """Return the signal of each voxel in `mask` for PD = 1, from its `t1_ms` and `t2_ms`."""
        (t1_ms, t2_ms), tissue_indices = np.unique(
            [self.t1_ms[self.mask], self.t2_ms[self.mask]], axis=1, return_inverse=True
        )
        return simulator.simulate(sequence, t1_ms, t2_ms).signal[tissue_indices.ravel()]

    def _simulate_mixtures(self, sequence: Sequence, simulator: Simulator) -> Array:
        """Return the signal of each voxel in `mask` for PD = 1, from its `fractions`."""
        if self.fractions is None or self.components is None:
            raise ValueError("mixed = True needs the phantom's fractions and components. Set both.")
        signals = simulate_stacked(
            simulator, sequence, Tissues.from_arguments(**self.components).broadcast()
        )[0]
        return self.fractions[self.mask].astype(np.float32) @ signals


def brain_phantom(shape: int | tuple[int, int] | None = None) -> Phantom:
    """Load an axial slice of the ICBM152 atlas. A mixed voxel has the geometric mean of its tissues.

    Args:
        shape: (rows, columns), or one number for a square. The field of view is then 224 mm high, or more
            if the brain would not fit its width. By default the slice is cropped closely, at 1 mm.

    Returns:
        The maps, with the masks of white and grey matter, and the fractions of those two and of CSF.

    Raises:
        ValueError: Unless `shape` is None, or one or two integers from 8 to 2,048.
    """
    with storage.open_archive(PHANTOM_PATH, "phantom") as arrays:
        amounts = arrays["amounts"].astype(np.float64)
    if shape is not None:
        amounts = _resample_amounts(amounts, *_validate_shape(shape))
    totals = amounts.sum(axis=-1, keepdims=True)
    mask = totals[..., 0] > 0
    maps = np.full((*mask.shape, 3), (np.nan, np.nan, 0))
    fractions = np.divide(amounts, totals, out=np.zeros_like(amounts), where=totals > 0)
    maps[mask] = np.exp(fractions[mask] @ np.log(_TISSUE_PARAMETERS))
    is_majority = amounts > totals / 2
    return Phantom(
        t1_ms=maps[..., 0],
        t2_ms=maps[..., 1],
        pd=maps[..., 2],
        mask=mask,
        white_matter=is_majority[..., 0],
        grey_matter=is_majority[..., 1],
        fractions=fractions,
        components={"t1_ms": _TISSUE_PARAMETERS[:, 0].copy(), "t2_ms": _TISSUE_PARAMETERS[:, 1].copy()},
    )


def _validate_shape(shape: int | tuple[int, int]) -> tuple[int, int]:
    """Return the argument `shape` as (rows, columns)."""
    sides = np.array(tuple(shape) if np.iterable(shape) else (shape, shape), object)
    if sides.shape != (2,):
        raise ValueError(f"shape = {shape!r:.60} is not 2-D. Pass (rows, columns).")
    row_count, column_count = (validation.check_integer("shape", side, 8, 2048) for side in sides)
    return row_count, column_count


def _resample_amounts(amounts: FloatArray, row_count: int, column_count: int) -> FloatArray:
    """Centre the slice on a grid of square voxels, `_FOV_HEIGHT_MM` high or more if its width needs it."""
    from scipy.ndimage import affine_transform  # slow to import

    voxel_mm = max(_FOV_HEIGHT_MM / row_count, amounts.shape[1] / column_count)
    origin_mm = np.array(amounts.shape[:2]) // 2 - voxel_mm * np.array([row_count // 2, column_count // 2])
    # The brain's mask is resampled as a fourth layer, which gives each new voxel's coverage.
    layers = affine_transform(
        np.dstack([amounts, amounts.any(axis=-1)]),
        matrix=np.diag([voxel_mm, voxel_mm, 1]),
        offset=[*origin_mm, 0],
        output_shape=(row_count, column_count, 4),
        order=1,
    )
    coverage = layers[..., 3:]
    divisors = np.where(coverage > _MIN_COVERAGE, coverage, np.inf)
    return np.round(layers[..., :3] / divisors)  # integer amounts keep the distinct tissues few
