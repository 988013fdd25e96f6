"""Write maps as NIfTI, NumPy or MATLAB files, or as a PNG overview."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epgnet._utils import storage, validation
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, FloatArray, PathLike
from epgnet.files import nifti, sidecar
from epgnet.files.images import Images
from epgnet.files.map_formats import get_map_format
from epgnet.files.overview import write_overview
from epgnet.files.paths import check_outputs, get_suffix, list_paths
from epgnet.fitting.dictionary import Dictionary
from epgnet.fitting.fractions import FRACTION_MAP_NAMES, Fractions
from epgnet.fitting.maps import QUALITY_MAP_NAMES, Maps
from epgnet.parameters import PARAMETERS

_OUTPUT_SUFFIXES = (*nifti.NIFTI_SUFFIXES, ".npz", ".mat", ".png")
#: Every map that can get a NIfTI file.
_NIFTI_MAP_NAMES = (*PARAMETERS, *FRACTION_MAP_NAMES, *QUALITY_MAP_NAMES, "pd_phase_deg")


class MapFile(NamedTuple):
    """An output file.

    Attributes:
        path: The file.
        map_name: The map in a NIfTI file. It is empty for a format that holds every map.
    """

    path: Path
    map_name: str


def write_maps(
    path: PathLike | Iterable[PathLike],
    maps: Maps | Fractions,
    like: Images | None = None,
    *,
    measured_only: bool = False,
    bids: bool = False,
    dictionary: Dictionary | None = None,
    settings: Mapping[str, object] | None = None,
) -> list[Path]:
    """Write maps in the format that the suffix of `path` names.

    `.npz` and `.mat` hold every map. `.nii` and `.nii.gz` give one float32 file for each, as in
    `maps_t1_ms.nii`, with PD as magnitude and phase. Beside each, a sidecar such as `maps_t1_ms.json`
    records its unit and what was assumed. `.png` is an overview of up to five slices. No file appears until
    all are complete.

    Args:
        path: A file name, or several.
        maps: The result of `Dictionary.match` or `Dictionary.fit_fractions`.
        like: The images from `read_images`. The maps get their geometry, and never overwrite their file.
        measured_only: Write no NIfTI file for a B1 that was assumed, or for the phase of a real PD.
        bids: Give NIfTI files the names and units of BIDS, as in `sub-01_T1map.nii`, in seconds, for a `path`
            of `sub-01.nii`. It implies `measured_only`, and does not change the other formats.
        dictionary: The dictionary that was matched. The sidecars then record its grid and its sequence.
        settings: Further choices for the sidecars to record, as in `{"refine": True}`.

    Returns:
        The files that were written, without the sidecars.

    Raises:
        ValueError: If a path has an unknown suffix, is not writable or would overwrite the file of `like`,
            or if the shape of `maps` does not match `like` or cannot be drawn. With `bids`, also if no path
            is NIfTI, or `maps` holds standard deviations.
    """
    if like is not None:
        validation.check_type("like", like, Images, "read_images(path)")
    paths = list_paths(path)
    plan_map_files(paths, bids=bids)  # first, so that swapped arguments get the error about `path`
    if not isinstance(maps, Fractions):
        validation.check_type("maps", maps, Maps, "dictionary.match(images)")
    shape = maps.arrays()["pd"].shape
    header = None
    if like is not None and like.header is not None:
        _check_same_voxels(shape, like.shape)
        header = like.header

    are_deviations = getattr(maps, "are_deviations", False)
    if bids and are_deviations:
        raise ValueError("maps holds standard deviations, for which BIDS has no names. Leave out bids=True.")
    fit_fields = {"StandardDeviations": True} if are_deviations else {}
    fit_fields |= sidecar.describe_fit(maps, dictionary, settings)

    volumes = _select_nifti_volumes(maps, measured_only or bids)
    output_files = []
    outdated_paths = []
    for file in plan_map_files(paths, [] if like is None else [like.path], shape, bids):
        if not file.map_name or file.map_name in volumes:
            output_files.append(file)
        else:
            outdated_paths += _list_outdated_paths(file)

    with storage.write_files_atomically(outdated_paths) as stage_file:
        for file in output_files:
            with stage_file(file.path) as temporary_path:
                if file.map_name:
                    values = volumes[file.map_name] * get_map_format(file.map_name, bids).scale
                    nifti.write_nifti_map(temporary_path, file.map_name, values, header)
                else:
                    _write_all_maps(temporary_path, maps, None if like is None else like.affine)
        for sidecar_path, map_name in _list_sidecars(output_files).items():
            with stage_file(sidecar_path) as temporary_path:
                sidecar.write_sidecar(temporary_path, get_map_format(map_name, bids), fit_fields)
    return [file.path for file in output_files]


def plan_map_files(
    path: PathLike | Iterable[PathLike],
    inputs: Iterable[PathLike] = (),
    shape: tuple[int, ...] = (2, 2),
    bids: bool = False,
) -> list[MapFile]:
    """List and check every file that `write_maps` may write.

    Args:
        path: A file name, or several.
        inputs: The files that must not be overwritten.
        shape: The shape of the maps. The default is valid for every format.
        bids: Use the names of BIDS.

    Returns:
        The files. A NIfTI name gives one for every map that can exist. Sidecars are checked, and not listed.

    Raises:
        ValueError: If a path is invalid, is not writable or is an input, or a PNG cannot show `shape`. With
            `bids`, also if no path is NIfTI.
    """
    input_paths = list(inputs)
    files = []
    for raw_path in list_paths(path):
        output_path = _check_map_path(raw_path, input_paths, shape)
        suffix = get_suffix(output_path)
        if suffix in nifti.NIFTI_SUFFIXES:
            stem = output_path.name[: -len(suffix)]
            for map_name in _NIFTI_MAP_NAMES:
                file_name = f"{stem}_{get_map_format(map_name, bids).name_suffix}{suffix}"
                files.append(MapFile(output_path.with_name(file_name), map_name))
        else:
            files.append(MapFile(output_path, ""))
    sidecar_paths = _list_sidecars(files)
    if bids and not sidecar_paths:
        remedy = " applies only to NIfTI files. Add an output such as sub-01.nii.gz, or leave it out."
        raise ValueError(Message(format_keyword("bids", True), remedy))
    check_outputs([*(file.path for file in files), *sidecar_paths], input_paths)
    return files


def _list_sidecars(files: list[MapFile]) -> dict[Path, str]:
    """Return the map's name by the path of its sidecar. A `.nii` and a `.nii.gz` of one stem share theirs."""
    return {sidecar.get_sidecar_path(file.path): file.map_name for file in files if file.map_name}


def _list_outdated_paths(file: MapFile) -> list[Path]:
    """Return the NIfTI file and the sidecar of a map that the new set lacks, if this package wrote them."""
    paths = [file.path] if nifti.is_written_map(file.path, file.map_name) else []
    sidecar_path = sidecar.get_sidecar_path(file.path)
    return [*paths, sidecar_path] if sidecar.is_written_sidecar(sidecar_path) else paths


def _check_map_path(path: PathLike, input_paths: list[PathLike], shape: tuple[int, ...]) -> Path:
    """Check one output name for maps of `shape`, and return it with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path = {path!r:.60} is not a path. Pass the file's name first, then the maps.")
    check_outputs([path], input_paths)
    output_path = Path(path).expanduser()
    suffix = get_suffix(output_path)
    if suffix not in _OUTPUT_SUFFIXES:
        raise ValueError(
            f"path = {str(path)!r} names no format for maps. End it in {', '.join(_OUTPUT_SUFFIXES)}."
        )
    if suffix == ".png" and sum(length > 1 for length in shape) not in (2, 3):
        raise ValueError(
            f"path = {str(path)!r} shows a slice or a volume, but the maps have shape {shape}. "
            "Write .npz or .mat."
        )
    return output_path


def _check_same_voxels(map_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> None:
    """Raise `ValueError` unless the maps have the shape of the images, with or without their last axis."""
    allowed_shapes = [nifti.pad_to_volume_shape(shape) for shape in (image_shape[:-1], image_shape)]
    if nifti.pad_to_volume_shape(map_shape) not in allowed_shapes:
        raise ValueError(
            f"maps has shape {map_shape}, but like has {image_shape}, so its geometry does not apply. "
            "Pass the images that were matched."
        )


def _select_nifti_volumes(maps: Maps | Fractions, measured_only: bool) -> dict[str, Array]:
    """Return the maps that get a NIfTI file. An assumed one would look like a measurement in a viewer."""
    volumes = dict(maps.arrays())
    pd = volumes["pd"]
    volumes["pd"] = np.abs(pd)
    volumes["pd_phase_deg"] = np.angle(pd, deg=True)
    omitted_names = set(maps.assumed)
    if not measured_only:
        omitted_names.discard("b1")
    elif np.isrealobj(maps.pd):
        omitted_names.add("pd_phase_deg")
    return {name: volume for name, volume in volumes.items() if name not in omitted_names}


def _write_all_maps(path: Path, maps: Maps | Fractions, affine: FloatArray | None) -> None:
    """Write a format that holds every map in one file."""
    variables: dict[str, Any] = dict(maps.arrays())
    if isinstance(maps, Fractions):
        variables |= {f"component_{name}": values for name, values in maps.components.items()}
    if affine is not None:
        variables["affine"] = affine
    suffix = get_suffix(path)
    with path.open("wb") as stream:
        if suffix == ".npz":
            np.savez(stream, **variables)
        elif suffix == ".mat":
            from scipy.io import savemat

            savemat(stream, variables)
        else:
            write_overview(stream, maps, affine)
