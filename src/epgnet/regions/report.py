"""The statistics of regions, as a table and as a Bland-Altman plot."""

import csv
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from epgnet._utils import storage
from epgnet._utils.messages import Message, format_keyword
from epgnet._utils.types import Array, BoolArray, FloatArray, PathLike
from epgnet.files.paths import check_outputs, get_suffix, list_paths
from epgnet.parameters import PARAMETERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OUTPUT_SUFFIXES = (".csv", ".png", ".pdf", ".svg")
#: 95% of a normal distribution lies within this many standard deviations of its mean.
_AGREEMENT_Z_SCORE = 1.96
#: The significant digits of the printed table, and of a CSV file, which keeps the precision of float32.
_PRINTED_DIGIT_COUNT = 4
_CSV_DIGIT_COUNT = 7
#: A plot with more points omits their labels, which would overlap.
_MAX_ANNOTATED_POINT_COUNT = 40
#: Times that span more than this ratio, one decade, get a logarithmic axis.
_MIN_LOG_AXIS_RATIO = 10
_DOTS_PER_INCH = 150


@dataclass(frozen=True, eq=False, repr=False)
class Regions:
    """The statistics of a map, with one value for each region in every array. It prints as a table.

    Attributes:
        parameter: The map's name, if it is known.
        label: The region's number.
        voxels: The number of its voxels that have a finite value.
        at_edge: The number of those that lie at the edge of the dictionary's grid, and so may be wrong.
        mean: Their mean, in the map's unit.
        sd: Their sample standard deviation.
        median: Their median.
        reference: The true value, or NaN.
        sources: The files that were read, which `save` will not overwrite.
    """

    parameter: str | None
    label: NDArray[np.int64]
    voxels: NDArray[np.int64]
    at_edge: NDArray[np.int64]
    mean: FloatArray
    sd: FloatArray
    median: FloatArray
    reference: FloatArray
    sources: tuple[Path, ...] = ()

    @property
    def error_percent(self) -> FloatArray:
        """Mean minus reference, in percent of the reference. It is NaN where that is 0 or missing."""
        return 100 * (self.mean - self.reference) / np.where(self.reference, np.abs(self.reference), np.nan)

    @property
    def relative(self) -> bool:
        """Whether `differences` are in percent. They are for times, whose errors grow with their values."""
        return self.parameter in PARAMETERS and PARAMETERS[self.parameter].is_logarithmic

    @property
    def differences(self) -> FloatArray:
        """Mean minus reference: in percent of the average of the two if `relative`, or in the map's unit."""
        difference = self.mean - self.reference
        return 200 * difference / (self.mean + self.reference) if self.relative else difference

    @property
    def agreement(self) -> tuple[float, float, float]:
        """The bias, which is the mean of the `differences`, and the limits 1.96 SD below and above it."""
        differences = self.differences[np.isfinite(self.differences)]
        bias = float(differences.mean()) if differences.size else np.nan
        half_width = _AGREEMENT_Z_SCORE * float(differences.std(ddof=1)) if differences.size > 1 else np.nan
        return bias, bias - half_width, bias + half_width

    def columns(self) -> dict[str, Array]:
        """Return the table in the form that `pandas.DataFrame` takes.

        Returns:
            The columns by name, each (regions,). `reference` and `error_percent` are included if any region
            has a reference value.
        """
        names = ["label", "voxels", "at_edge", "mean", "sd", "median"]
        if np.isfinite(self.reference).any():
            names += ["reference", "error_percent"]
        return {name: getattr(self, name) for name in names}

    def plot(self) -> "Figure":
        """Draw the Bland-Altman plot: each region's difference from its reference, against their average.

        Returns:
            The Matplotlib figure.

        Raises:
            ValueError: If no region has both a mean and a reference value.
        """
        import matplotlib.pyplot as plt
        from matplotlib.ticker import LogFormatter

        is_plotted = np.isfinite(self.differences)
        if not is_plotted.any():
            raise ValueError(
                Message(
                    "A Bland-Altman plot needs true values. Give them with ", format_keyword("reference"), "."
                )
            )
        figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
        averages = (self.mean + self.reference) / 2
        axes.axhline(0, color="0.8", linewidth=1)
        self._draw_points(axes, averages, is_plotted)
        self._draw_agreement_lines(axes)
        if (
            self.relative
            and averages[is_plotted].max() > _MIN_LOG_AXIS_RATIO * averages[is_plotted].min() > 0
        ):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(LogFormatter())
        axes.margins(0.06, 0.1)
        axes.set_xlabel(f"{self._title}, the average of map and reference")
        axes.set_ylabel(_append_unit("Map minus reference", self._difference_unit))
        return figure

    def save(self, path: PathLike | Iterable[PathLike]) -> list[Path]:
        """Write the table or the plot. No file appears until all are complete.

        Args:
            path: A file name, or several. `.csv` gives the table, and `.png`, `.pdf` or `.svg` the plot.

        Returns:
            The files that were written.

        Raises:
            ValueError: If a path has another suffix, is not writable or is one of `sources`, or if a plot is
                requested without reference values.
        """
        output_paths = []
        for raw_path in list_paths(path):
            is_path = isinstance(raw_path, str | os.PathLike)
            if not is_path or get_suffix(Path(raw_path)) not in _OUTPUT_SUFFIXES:
                raise ValueError(
                    f"path = {str(raw_path)!r} names no format. End it in {', '.join(_OUTPUT_SUFFIXES)}."
                )
            output_paths.append(Path(raw_path).expanduser())
        check_outputs(output_paths, self.sources)
        with storage.write_files_atomically() as stage_file:
            for output_path in output_paths:
                suffix = get_suffix(output_path)
                with stage_file(output_path) as temporary_path:
                    if suffix == ".csv":
                        self._write_csv(temporary_path)
                    else:
                        self._write_plot(temporary_path, suffix.removeprefix("."))
        return output_paths

    def __repr__(self) -> str:
        rows = self._format_rows(_PRINTED_DIGIT_COUNT)
        column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table_lines = ["  ".join(map(str.rjust, row, column_widths)).rstrip() for row in rows]
        return "\n".join([self._title, *table_lines, *self._format_summary_lines()])

    @property
    def _map_unit(self) -> str:
        """The map's unit, or an empty string."""
        return PARAMETERS[self.parameter].unit if self.parameter in PARAMETERS else ""

    @property
    def _difference_unit(self) -> str:
        """The unit of `differences`, or an empty string."""
        return "%" if self.relative else self._map_unit

    @property
    def _title(self) -> str:
        """The map's label, with its unit."""
        if self.parameter in PARAMETERS:
            return _append_unit(PARAMETERS[self.parameter].label, self._map_unit)
        return self.parameter or "Value"

    def _format_rows(self, digit_count: int) -> list[tuple[str, ...]]:
        """Return the header and a row for each region, with `digit_count` significant digits."""
        text_columns = [
            [name, *(_format_cell(value, digit_count) for value in values.tolist())]
            for name, values in self.columns().items()
        ]
        return list(zip(*text_columns, strict=True))

    def _format_summary_lines(self) -> list[str]:
        """Return a line on the errors and one on the agreement, each if it is defined."""
        lines = []
        errors_percent = np.abs(self.error_percent[np.isfinite(self.error_percent)])
        if errors_percent.size:
            lines.append(
                f"Absolute error: median {np.median(errors_percent):.1f}%, "
                f"largest {errors_percent.max():.1f}%"
            )
        if np.isfinite(self.agreement).all():
            unit = self._difference_unit
            unit_suffix = unit if unit in ("%", "") else f" {unit}"
            bias, lower_limit, upper_limit = (f"{value:+.3g}{unit_suffix}" for value in self.agreement)
            lines.append(f"Bias {bias}, with 95% limits of agreement from {lower_limit} to {upper_limit}")
        return lines

    def _draw_points(self, axes: "Axes", averages: FloatArray, is_plotted: BoolArray) -> None:
        """Draw a labelled point for each region, as a cross if it has voxels at the grid's edge."""
        differences = self.differences
        is_at_edge = is_plotted & (self.at_edge > 0)
        is_inside_grid = is_plotted & ~is_at_edge
        axes.plot(averages[is_inside_grid], differences[is_inside_grid], "oC0")
        if is_at_edge.any():
            legend_text = "has voxels at the grid's edge"
            axes.plot(averages[is_at_edge], differences[is_at_edge], "xC3", label=legend_text)
            # Inside the axes, the legend's marker would look like a data point.
            axes.figure.legend(loc="outside upper left", frameon=False)
        if is_plotted.sum() <= _MAX_ANNOTATED_POINT_COUNT:
            for index in np.flatnonzero(is_plotted):
                point = (averages[index], differences[index])
                axes.annotate(
                    str(self.label[index]), point, (4, 4), textcoords="offset points", fontsize="small"
                )

    def _draw_agreement_lines(self, axes: "Axes") -> None:
        """Draw the bias and the limits of agreement, each if it is defined."""
        line_names = ("bias", f"-{_AGREEMENT_Z_SCORE} SD", f"+{_AGREEMENT_Z_SCORE} SD")
        for name, level in zip(line_names, self.agreement, strict=True):
            if np.isfinite(level):
                axes.axhline(level, color="0.3", linewidth=1, linestyle="-" if name == "bias" else "--")
                text = f"{name}: {level:+.3g}"
                axes.text(1.01, level, text, va="center", transform=axes.get_yaxis_transform())

    def _write_csv(self, path: Path) -> None:
        """Write the table."""
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows(self._format_rows(_CSV_DIGIT_COUNT))

    def _write_plot(self, path: Path, image_format: str) -> None:
        """Write the Bland-Altman plot in one of Matplotlib's formats."""
        import matplotlib.pyplot as plt

        figure = self.plot()
        try:
            figure.savefig(path, format=image_format, dpi=_DOTS_PER_INCH)
        finally:
            plt.close(figure)


def _append_unit(label: str, unit: str) -> str:
    """Return `label`, followed by `unit` in parentheses unless that is empty."""
    return f"{label} ({unit})" if unit else label


def _format_cell(value: float, digit_count: int) -> str:
    """Return an integer in full, a float with `digit_count` significant digits, and NaN as an empty cell."""
    if np.isnan(value):
        return ""
    return f"{value:.{digit_count}g}" if isinstance(value, float) else str(value)
