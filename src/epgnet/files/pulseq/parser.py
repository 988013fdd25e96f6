"""Parse and validate the text of a Pulseq file, and hold it as tables of numbers."""

import hashlib
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from epgnet._utils.messages import Message
from epgnet._utils.types import FloatArray, IndexArray
from epgnet.files.pulseq.file_format import (
    COLUMN_LAYOUTS,
    LATEST_MINOR_VERSION,
    SECTION_NAMES,
    TIME_UNITS_S,
    decompress_shape,
    get_column_names,
    iterate_rows,
    split_sections,
)

#: The columns of a section, by name.
type EventTable = dict[str, FloatArray]

#: These bound the memory that a file needs, before and after its shapes are decompressed.
MAX_FILE_BYTES = 256 * 2**20
MAX_SHAPE_SAMPLES = 100_000_000
#: Larger values indicate corruption. The limits keep later products finite, and table ids exact in float64.
_MAX_TABLE_VALUE = 1e15
_MAX_SHAPE_VALUE = 1e12
#: A raster time outside this range is corrupt, or is not in seconds.
_MIN_RASTER_S = 1e-9
_MAX_RASTER_S = 1e-2


class PulseqFile:
    """A parsed Pulseq file.

    Args:
        path: A text file of version 1.2 to 1.5.

    Attributes:
        name: The quoted path, for error messages.
        text: The whole file.
        sections: The body of each section, by its heading without brackets.
        version: The version as text, such as "1.5.1".
        minor_version: Its second number.
        definitions: The tokens of each entry of [DEFINITIONS].
        rf_raster_s: The time step of RF shapes.
        gradient_raster_s: The time step of gradient shapes.
        block_raster_s: The unit of block durations.
        tables: Each tabular section with the columns of version 1.5, and times in seconds. A column that
            the file's version lacks is zero.
        blocks: The table of [BLOCKS].

    Raises:
        ValueError: If the file is too large, damaged, or of an unsupported version.
    """

    def __init__(self, path: Path) -> None:
        self.name = repr(str(path))
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(
                f"{self.name} is over the limit of {MAX_FILE_BYTES // 2**20} MiB for a Pulseq file."
            )
        self.text = path.read_text("utf-8-sig", "replace")
        self.sections = _collect_sections(self.text)
        self.version, self.minor_version = self._parse_version()
        self._check_section_names()
        self._check_signature(path)
        self.definitions = {
            key: values for key, *values in iterate_rows(self.sections.get("DEFINITIONS", ""))
        }
        self.rf_raster_s = self._parse_raster("RadiofrequencyRasterTime", default_s=1e-6)
        self.gradient_raster_s = self._parse_raster("GradientRasterTime", default_s=1e-5)
        self.block_raster_s = self._parse_raster("BlockDurationRaster", default_s=1e-5)
        self.tables = {section: self._parse_table(section) for section in COLUMN_LAYOUTS}
        self.blocks = self.tables["BLOCKS"]
        if not self.blocks["id"].size:
            raise self.create_corruption_error("it has no blocks")
        self._encoded_shapes = self._split_shapes()
        self._shape_cache: dict[float, FloatArray] = {}

    def create_corruption_error(self, reason: str) -> ValueError:
        """Return the error for a file that violates the specification in the way that `reason` describes."""
        return ValueError(f"{self.name} is truncated or damaged: {reason}. Write or copy it again.")

    def create_unsupported_error(self, feature: str, block_index: int, remedy: str = "") -> ValueError:
        """Return the error for a valid file with a feature that a `Sequence` cannot represent.

        Args:
            feature: A noun phrase that describes the feature.
            block_index: The block in which it occurs.
            remedy: What the user can do about it. It may be a `Message`.
        """
        block_id = self.blocks["id"][block_index]
        return ValueError(
            Message(
                f"{self.name} has {feature} at block {block_id:.0f}, which epgnet does not model. ",
                remedy or "Change the sequence there.",
            )
        )

    def check_blocks(
        self, is_unsupported: ArrayLike, block_indices: IndexArray, feature: str, remedy: str = ""
    ) -> None:
        """Check that no block has an unsupported feature.

        Args:
            is_unsupported: A boolean for each of `block_indices`, or one for the first of them.
            block_indices: The blocks that were tested.
            feature: A noun phrase that describes the feature.
            remedy: What the user can do about it. It may be a `Message`.

        Raises:
            ValueError: If any of `is_unsupported` is true. The message names the first such block.
        """
        if np.any(is_unsupported):
            raise self.create_unsupported_error(feature, block_indices[np.argmax(is_unsupported)], remedy)

    def parse_definition(self, key: str) -> FloatArray:
        """Return the values of the definition `key`: none unless it holds only finite numbers >= 0."""
        try:
            values = np.array(self.definitions.get(key, []), np.float64)
        except ValueError:
            return np.empty(0)
        return values if np.all(np.isfinite(values) & (values >= 0)) else np.empty(0)

    def find_ids(self, ids: FloatArray, defined_ids: FloatArray, kind: str) -> IndexArray:
        """Look up references to the rows of a table.

        Args:
            ids: The references, of any shape.
            defined_ids: The id of each row of the table.
            kind: What the table holds, for the error message.

        Returns:
            The index in `defined_ids` of each of `ids`.

        Raises:
            ValueError: If an id is defined twice, or is used but not defined.
        """
        order = np.argsort(defined_ids)
        sorted_ids = defined_ids[order]
        is_duplicate = np.diff(sorted_ids) == 0
        if is_duplicate.any():
            raise self.create_corruption_error(
                f"{kind} {sorted_ids[1:][is_duplicate][0]:.0f} is defined twice"
            )
        is_missing = ~np.isin(ids, defined_ids)
        if is_missing.any():
            raise self.create_corruption_error(f"{kind} {ids[is_missing][0]:.0f} is used but not defined")
        return order[np.searchsorted(sorted_ids, ids)]

    def list_events(self, section: str) -> tuple[IndexArray, EventTable]:
        """List the RF or ADC events in the order of their blocks.

        Args:
            section: "RF" or "ADC".

        Returns:
            The indices of the blocks that have such an event, and a table with a row for each of them.

        Raises:
            ValueError: If an event is defined twice, or is used but not defined.
        """
        event_ids = self.blocks[section.lower()]
        table = self.tables[section]
        block_indices = np.flatnonzero(event_ids)
        row_indices = self.find_ids(event_ids[block_indices], table["id"], f"{section} event")
        return block_indices, {name: column[row_indices] for name, column in table.items()}

    def read_shape(self, shape_id: float) -> FloatArray:
        """Return the samples of the shape `shape_id`. They are cached, so do not modify them.

        Raises:
            ValueError: If the shape is missing or damaged.
        """
        if shape_id not in self._shape_cache:
            self._shape_cache[shape_id] = self._decode_shape(shape_id)
        return self._shape_cache[shape_id]

    def read_time_shape(self, shape_id: float, sample_count: int) -> FloatArray:
        """Return the shape `shape_id`, which holds the times of `sample_count` samples in raster steps.

        Raises:
            ValueError: If the shape is damaged, has another length, or holds a negative or decreasing time.
        """
        times = self.read_shape(shape_id)
        if times.size != sample_count or (np.diff(times, prepend=0) < 0).any():
            raise self.create_corruption_error(
                f"shape {shape_id:.0f} does not hold {sample_count:,} increasing times"
            )
        return times

    def _decode_shape(self, shape_id: float) -> FloatArray:
        if shape_id not in self._encoded_shapes:
            raise self.create_corruption_error(f"shape {shape_id:.0f} is used but not defined")
        sample_count, text = self._encoded_shapes[shape_id]
        reason = f"shape {shape_id:.0f} does not hold its {sample_count:,} numbers"
        try:
            values = np.array(re.sub("#.*", "", text).split(), np.float64)
            is_uncompressed = values.size == sample_count and self.minor_version >= 4
            samples = values if is_uncompressed else decompress_shape(values, sample_count)
        except (ValueError, IndexError, OverflowError):
            raise self.create_corruption_error(reason) from None
        if not sample_count or not np.abs(samples).max() < _MAX_SHAPE_VALUE:
            raise self.create_corruption_error(reason)
        return samples

    def _parse_key_values(self, section: str) -> dict[str, str]:
        """Return the last token of each row of `section`, by the row's first token."""
        return {tokens[0]: tokens[-1] for tokens in iterate_rows(self.sections.get(section, ""))}

    def _parse_version(self) -> tuple[str, int]:
        """Return the version as text, and the minor version."""
        if self.text.startswith("\x01pulseq"):
            raise ValueError(f"{self.name} is a binary Pulseq file. Write it as text, with seq.write.")
        fields = self._parse_key_values("VERSION")
        if "major" not in fields or "minor" not in fields:
            raise ValueError(
                f"{self.name} states no [VERSION], so it is not a Pulseq file of version 1.2 or later. "
                "Pass one, in UTF-8 text."
            )
        version = f"{fields['major']}.{fields['minor']}.{fields.get('revision', 0)}"[:20]
        if fields["major"] != "1" or fields["minor"] not in ("2", "3", "4", "5"):
            raise ValueError(f"{self.name} is of Pulseq version {version}. Write it as 1.2 to 1.5.")
        return version, int(fields["minor"])

    def _check_section_names(self) -> None:
        for name in self.sections:
            if name.split()[0] not in SECTION_NAMES:
                raise ValueError(f"{self.name} has a section [{name}], which Pulseq 1.5 lacks. Remove it.")

    def _check_signature(self, path: Path) -> None:
        """Check the hash, which covers the original bytes before the line break above [SIGNATURE]."""
        fields = self._parse_key_values("SIGNATURE")
        algorithm = fields.get("Type", "").lower()
        if algorithm not in ("md5", "sha1", "sha256") or "Hash" not in fields:
            return
        # The line endings may have been converted after signing, so try normalised and raw bytes.
        for content in (self.text.encode(), path.read_bytes()):
            signed_bytes = re.split(rb"\r?\n\[SIGNATURE\]", content)[0]
            digest = hashlib.new(algorithm, signed_bytes, usedforsecurity=False).hexdigest()
            if digest == fields["Hash"].lower():
                return
        raise ValueError(
            f"{self.name} does not match its signature, so it has changed since it was written. Copy it "
            "again or, if it was edited on purpose, delete its [SIGNATURE] section."
        )

    def _parse_raster(self, key: str, default_s: float) -> float:
        if key not in self.definitions:
            return default_s
        values = self.parse_definition(key)
        if values.size != 1 or not _MIN_RASTER_S <= values[0] <= _MAX_RASTER_S:
            raise self.create_corruption_error(
                f"its {key} is not one value from {_MIN_RASTER_S:g} to {_MAX_RASTER_S:g} s"
            )
        return float(values[0])

    def _resolve_column_names(self, section: str, column_count: int) -> list[str]:
        """Return the column names of `section`, whose first row has `column_count` values (0 if empty)."""
        names = get_column_names(section, self.minor_version)
        if section == "RF" and self.minor_version < 5 and column_count == len(names) + 2:
            names += ["shim_magnitude", "shim_phase"]  # a dialect for parallel transmission
        if column_count != len(names):
            for minor_version, layout in COLUMN_LAYOUTS[section].items():
                if len(layout.split()) == column_count:
                    raise ValueError(
                        f"{self.name} states version {self.version}, but its [{section}] section has the "
                        f"columns of version 1.{minor_version}. Correct [VERSION], or write the file again."
                    )
        return names

    def _parse_table(self, section: str) -> EventTable:
        text = self.sections.get(section, "")
        first_row: list[str] = next(iterate_rows(text), [])
        names = self._resolve_column_names(section, len(first_row))
        values = np.empty((0, len(names)))
        try:
            if first_row:
                # The `use` column holds a letter, which is stored as its code point.
                converters: Any = {names.index("use"): ord} if "use" in names else None
                values = np.loadtxt(io.StringIO(text), ndmin=2, converters=converters)
            columns = dict(zip(names, values.T, strict=True))
        except (ValueError, TypeError):
            raise self.create_corruption_error(
                f"a row of [{section}] does not hold {len(names)} values"
            ) from None

        unsigned_names = columns.keys() & {*TIME_UNITS_S, "duration", "sample_count"}
        has_negative_time = any((columns[name] < 0).any() for name in unsigned_names)
        if has_negative_time or not np.all(np.abs(values) < _MAX_TABLE_VALUE):
            raise self.create_corruption_error(
                f"[{section}] holds a negative time, or a value that is not finite"
            )
        defaults = {name: np.zeros(len(values)) for name in get_column_names(section, LATEST_MINOR_VERSION)}
        return defaults | {name: column * TIME_UNITS_S.get(name, 1) for name, column in columns.items()}

    def _split_shapes(self) -> dict[float, tuple[int, str]]:
        """Return the sample count and the undecoded text of each shape, by its id."""
        header_pattern = r"shape_id\s+(\d{1,15})\s+num_samples\s+(\d{1,15})"
        _, *parts = re.split(header_pattern, self.sections.get("SHAPES", ""))
        shape_ids = map(float, parts[::3])
        sample_counts = list(map(int, parts[1::3]))
        if sum(sample_counts) > MAX_SHAPE_SAMPLES:
            raise ValueError(f"{self.name} is over the limit of {MAX_SHAPE_SAMPLES:,} samples in its shapes.")
        return dict(zip(shape_ids, zip(sample_counts, parts[2::3], strict=True), strict=True))


def _collect_sections(text: str) -> dict[str, str]:
    """Return the body of each section by its name. The bodies of a repeated heading are concatenated."""
    sections: dict[str, str] = {}
    for heading, body in split_sections(text)[1]:
        name = " ".join(heading.strip("[]").split())
        sections[name] = sections.get(name, "") + body
    return sections
