"""Derive the package's brain phantom from the ICBM152 atlas. Needs `pip install nilearn`."""

import numpy as np
from nilearn import datasets
from scipy import ndimage

from epgnet._utils import storage
from epgnet._utils.types import BoolArray, FloatArray
from epgnet.datasets.phantom import PHANTOM_PATH

#: 14 mm above the anterior commissure, through the lateral ventricles.
AXIAL_SLICE_INDEX = 86
#: The quantisation steps of each tissue's fraction. Fewer steps give fewer distinct tissues to simulate.
LEVEL_COUNT = 32
#: A voxel is brain if white and grey matter together exceed this fraction of it.
MIN_BRAIN_FRACTION = 0.4
#: Closing by this many voxels adds the sulci to the mask, where they become fluid.
CLOSING_ITERATION_COUNT = 4
#: The background that remains on each side of the brain.
MARGIN_VOXEL_COUNT = 6


def extract_slice(volume: FloatArray) -> FloatArray:
    """Return the phantom's axial slice of an atlas `volume`, with the anterior side up."""
    return np.rot90(volume[..., AXIAL_SLICE_INDEX])


def segment_brain(brain_fraction: FloatArray) -> BoolArray:
    """Return the mask of the brain with its sulci and ventricles, from the fraction of brain matter."""
    is_closed = ndimage.binary_closing(
        brain_fraction > MIN_BRAIN_FRACTION, iterations=CLOSING_ITERATION_COUNT
    )
    return ndimage.binary_fill_holes(is_closed)


def main() -> None:
    """Write the quantised fractions of white matter, grey matter and fluid to the package's data file."""
    white_fraction = extract_slice(datasets.load_mni152_wm_template(resolution=1).get_fdata())
    grey_fraction = extract_slice(datasets.load_mni152_gm_template(resolution=1).get_fdata())
    fluid_fraction = np.clip(1 - white_fraction - grey_fraction, 0, 1)
    is_brain = segment_brain(white_fraction + grey_fraction)
    fractions = np.stack([white_fraction, grey_fraction, fluid_fraction], axis=-1) * is_brain[..., None]
    bounding_box = tuple(
        slice(indices.min() - MARGIN_VOXEL_COUNT, indices.max() + MARGIN_VOXEL_COUNT + 1)
        for indices in np.nonzero(is_brain)
    )
    levels = np.round(LEVEL_COUNT * fractions[bounding_box]).astype(np.uint8)
    storage.save_archive(PHANTOM_PATH, "phantom", {"amounts": levels})


if __name__ == "__main__":
    main()
