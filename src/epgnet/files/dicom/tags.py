"""Look up the DICOM tags that apply to each frame of a file.

A classic file holds one image, or *frame*. An enhanced file holds many, and describes them in functional
groups of tags, each of which is either shared or specific to one frame.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydicom import DataElement, Dataset

#: The functional groups that are searched, in order.
_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MRImageFrameTypeSequence",
    "MREchoSequence",
    "MRModifierSequence",
    "MRTimingAndRelatedParametersSequence",
    "MRImagingModifierSequence",
    "MRDiffusionSequence",
    "CardiacSynchronizationSequence",
    "RealWorldValueMappingSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "UnassignedSharedConvertedAttributesSequence",
)
#: Keywords for private tags, each with its group, its element offset and its private creator.
_PRIVATE_TAGS = {
    "PhilipsFrame": (0x2005, 0x0F, "Philips MR Imaging DD 005"),
    "PhilipsIntercept": (0x2005, 0x0D, "Philips MR Imaging DD 001"),
    "PhilipsSlope": (0x2005, 0x0E, "Philips MR Imaging DD 001"),
    "PhilipsPrepulseDelay": (0x2001, 0x1B, "Philips Imaging DD 001"),
    "PhilipsPrepulseType": (0x2001, 0x1C, "Philips Imaging DD 001"),
    "GEPart": (0x0043, 0x2F, "GEMS_PARM_01"),
    "GESequenceName": (0x0019, 0x9C, "GEMS_ACQU_01"),
    "GEAnalogGain": (0x0019, 0x95, "GEMS_ACQU_01"),
    "GEDigitalGain": (0x0019, 0x96, "GEMS_ACQU_01"),
}


class FrameTags:
    """The tags that apply to one frame. A keyword is DICOM's, or one of `_PRIVATE_TAGS`.

    Args:
        *datasets: The datasets to search, from the most specific to the least.
    """

    def __init__(self, *datasets: Dataset) -> None:
        self.datasets = datasets

    def get_values(self, *keywords: str) -> list[Any]:
        """Return the values of the first of `keywords` that has any, or an empty list."""
        for keyword in keywords:
            for dataset in self.datasets:
                element = _get_element(dataset, keyword)
                if element is not None and not element.is_empty:
                    is_multivalued = element.VM > 1 or element.VR == "SQ"
                    return list(element.value) if is_multivalued else [element.value]
        return []

    def get_text(self, keyword: str) -> str:
        """Return the values of `keyword`, joined by spaces."""
        return " ".join(map(str, self.get_values(keyword)))

    def get_codes(self, *keywords: str) -> list[str]:
        """Return the values of all `keywords`, as stripped strings in upper case."""
        return [str(value).strip().upper() for keyword in keywords for value in self.get_values(keyword)]

    def get_number(self, *keywords: str, default: float = 0) -> float:
        """Return the first value of the first of `keywords` that has any, or `default`."""
        numbers = self.get_numbers(*keywords)
        return numbers[0] if numbers else default

    def get_numbers(self, *keywords: str) -> tuple[float, ...]:
        """Return the values of the first of `keywords` that has any. Raise `ValueError` unless finite."""
        numbers = tuple(map(float, self.get_values(*keywords)))
        if not all(map(math.isfinite, numbers)):
            raise ValueError(f"its {keywords[0]} is not a finite number")
        return numbers


def list_frame_tags(header: Dataset) -> list[FrameTags]:
    """List the tags of each frame in a file.

    Args:
        header: The file's dataset, classic or enhanced.

    Returns:
        One item for each frame, in stored order.

    Raises:
        ValueError: If `NumberOfFrames` does not match the per-frame functional groups.
    """
    shared_groups = []
    for item in header.get("SharedFunctionalGroupsSequence") or ():
        shared_groups += _list_functional_groups(item)
    frame_items = header.get("PerFrameFunctionalGroupsSequence") or ()
    frame_count = int(header.get("NumberOfFrames") or 1)
    if frame_count != max(len(frame_items), 1):
        raise ValueError(f"it has {frame_count} frames, but describes {len(frame_items)}")
    if not frame_items:
        value_mappings = FrameTags(header).get_values("RealWorldValueMappingSequence")
        return [FrameTags(*shared_groups, header, *value_mappings)]
    frame_tags = []
    for item in frame_items:
        philips_groups = FrameTags(item).get_values("PhilipsFrame")
        frame_tags.append(FrameTags(*_list_functional_groups(item), *shared_groups, *philips_groups, header))
    return frame_tags


def _list_functional_groups(item: Dataset) -> list[Dataset]:
    """Return the datasets of the `_FUNCTIONAL_GROUPS` in a shared or per-frame item."""
    tags = FrameTags(item)
    return [dataset for keyword in _FUNCTIONAL_GROUPS for dataset in tags.get_values(keyword)]


def _get_element(dataset: Dataset, keyword: str) -> DataElement | None:
    """Return the standard or private element `keyword`, or None if `dataset` lacks it."""
    if keyword in _PRIVATE_TAGS:
        with suppress(KeyError):
            return dataset.get_private_item(*_PRIVATE_TAGS[keyword])
    elif keyword in dataset:
        return dataset[keyword]
    return None
