"""Sliders over pre-rendered figures. One output holds a live widget and plain HTML, and each viewer picks."""

import base64
import html
import io
import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from PIL import Image

from epgnet._utils import validation

if TYPE_CHECKING:
    import ipywidgets

#: The type under which a notebook finds a live widget. Its protocol is the same in ipywidgets 7 and 8.
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
#: Every frame is embedded in the notebook, so the count is limited to bound its size.
_MAX_FRAME_COUNT = 200
#: The width of a frame. It trades sharpness against the size of the notebook.
_WIDTH_PIXELS = 720
#: A small palette makes a small file, and keeps lines sharp. A colour-mapped image needs more colours.
_LINE_PLOT_COLOUR_COUNT = 48
_IMAGE_COLOUR_COUNT = 256
#: The most space that is reserved for the value's text, so that a long one leaves space for the track.
_MAX_TEXT_WIDTH_CHARACTERS = 30
# The handler is an attribute, because not every notebook viewer runs a <script>.
_INPUT_HANDLER = (
    "const frames = this.closest('.epgnet-slider').querySelectorAll('img');"
    "frames.forEach((frame, index) => frame.style.display = index == this.value ? 'block' : 'none');"
    "this.nextElementSibling.textContent = frames[this.value].dataset.value;"
    "this.setAttribute('aria-valuetext', frames[this.value].dataset.value)"
)
_SLIDER_TEMPLATE = """<div class="epgnet-slider" style="max-width: {width_pixels}px">
<div style="display: flex; flex-wrap: wrap; align-items: center; gap: 0 0.7em"><span>{label}</span>
<input type="range" min="0" max="{last_index}" value="{start}" aria-label="{label}" aria-valuetext="{text}"
 autocomplete="off" style="flex: 1 1 8em; height: 2.5em" oninput="{input_handler}">
<span aria-hidden="true" style="min-width: {text_width}ch">{text}</span></div>
{frames}
</div>"""


@dataclass(frozen=True)
class Slider:
    """The result of `slider`. A notebook shows it when it ends a cell, or is passed to `display`.

    With a running kernel it is an ipywidgets widget, and elsewhere plain HTML.

    Attributes:
        html: The control and all the frames. Saved as a `.html` file, it opens in any browser.
        still: The initial frame as PNG, for viewers that show no HTML.
        alt: That frame's description.
    """

    html: str
    still: bytes
    alt: str
    _create_widget: Callable[[], "ipywidgets.Widget"] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"Slider({self.alt!r})"

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        bundle: dict[str, object] = {"text/html": self.html, "image/png": self.still}
        if self._create_widget:
            model_id = self._create_widget().model_id
            bundle[WIDGET_MIME_TYPE] = {"version_major": 2, "version_minor": 0, "model_id": model_id}
        return bundle


def slider(
    draw: Callable[[Any], Figure],
    values: Iterable[Any] | Mapping[str, Any],
    label: str,
    *,
    alt: str,
    start: int = 0,
) -> Slider:
    """Draw one figure for each value, and show them under a slider.

    Args:
        draw: Creates and returns the figure for one value. Fix its axis limits, so that only the data move.
        values: From 2 to 200 values, or `{text: value}` to choose what the slider shows for each.
        label: The quantity and its unit, such as `"T2 (ms)"`.
        alt: What the figures show, for readers who cannot see them.
        start: The index of the value that is shown first.

    Returns:
        The slider. Its figures are closed.

    Raises:
        ValueError: If an argument is invalid, or `draw` does not return a figure.
    """
    if not callable(draw):
        raise ValueError(f"draw = {draw!r:.60} is not a function. Pass one that returns a figure.")
    validation.check_type("label", label, str, '"T2 (ms)"')
    validation.check_type("alt", alt, str, '"The signal decays more slowly as T2 grows."')
    texts, frame_values = _validate_values(values)
    start = validation.check_integer("start", start, 0, len(texts) - 1)

    images = [_render_figure(draw(value)) for value in frame_values]
    alt_texts = [f"{alt} {label}: {text}." for text in texts]
    sources = [_encode_data_url(image) for image in images]
    frames = [
        _format_frame(source, texts[index], alt_texts[index], is_visible=index == start)
        for index, source in enumerate(sources)
    ]
    slider_html = _SLIDER_TEMPLATE.format(
        width_pixels=_WIDTH_PIXELS,
        label=html.escape(label),
        last_index=len(texts) - 1,
        start=start,
        text=html.escape(texts[start]),
        # The widest text sets the space for all, so that the track keeps its length.
        text_width=min(max(map(len, texts)), _MAX_TEXT_WIDTH_CHARACTERS),
        input_handler=_INPUT_HANDLER,
        frames="\n".join(frames),
    )
    visible_frames = list(map(_format_frame, sources, texts, alt_texts))
    create_widget = partial(_create_slider_widget, visible_frames, texts, label, start)
    still = _encode_image(images[start], "png", optimize=True)
    return Slider(slider_html, still, alt_texts[start], create_widget)


def _create_slider_widget(frames: list[str], texts: list[str], label: str, start: int) -> "ipywidgets.Widget":
    """Return a control above one of the HTML `frames`, which the kernel exchanges as it moves."""
    import ipywidgets

    control = ipywidgets.SelectionSlider(
        options=list(zip(texts, range(len(texts)), strict=True)),
        value=start,
        layout={"flex": "1 1 12em"},
    )
    image = ipywidgets.HTML(frames[start])
    control.observe(lambda change: setattr(image, "value", frames[change["new"]]), "value")
    # A control's own description would be read as HTML by ipywidgets 7.
    control_row = ipywidgets.HBox(
        [ipywidgets.Label(label), control], layout={"max_width": f"{_WIDTH_PIXELS}px"}
    )
    return ipywidgets.VBox([control_row, image])


def _validate_values(values: Iterable[object] | Mapping[str, object]) -> tuple[list[str], list[object]]:
    """Return the text that the slider shows for each frame, and the argument of `draw` for each."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"values = {values!r:.60} is not a list. Pass, for example, [10, 20, 30].")
    items = list(itertools.islice(values, _MAX_FRAME_COUNT + 1))  # `values` may be infinite
    if not 2 <= len(items) <= _MAX_FRAME_COUNT:
        count_text = str(len(items)) if len(items) < 2 else f"over {_MAX_FRAME_COUNT}"
        raise ValueError(f"values holds {count_text}. Pass from 2 to {_MAX_FRAME_COUNT} values.")
    if isinstance(values, Mapping):
        return [str(key) for key in values], list(values.values())
    return [f"{item:g}" if isinstance(item, numbers.Real) else str(item) for item in items], items


def _render_figure(figure: Figure) -> Image.Image:
    """Render `figure` to an image with a palette, and close it."""
    validation.check_type("draw(value)", figure, Figure, "a function that ends with `return figure`")
    buffer = io.BytesIO()
    try:
        with plt.rc_context({"savefig.bbox": "standard"}):
            figure.savefig(buffer, format="png", dpi=_WIDTH_PIXELS / figure.get_figwidth(), facecolor="white")
    finally:
        plt.close(figure)
    image = Image.open(buffer).convert("RGB")
    if figure.findobj(lambda artist: isinstance(artist, AxesImage | QuadMesh)):
        return image.quantize(_IMAGE_COLOUR_COUNT, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
    return image.quantize(_LINE_PLOT_COLOUR_COUNT, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)


def _encode_image(image: Image.Image, image_format: str, **options: bool) -> bytes:
    """Return the contents of a file in `image_format`, written with Pillow's `options`."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def _encode_data_url(image: Image.Image) -> str:
    return f"data:image/webp;base64,{base64.b64encode(_encode_image(image, 'webp', lossless=True)).decode()}"


def format_image(figure: Figure, alt_text: str) -> str:
    """Return an `<img>` element that embeds `figure`, and close that."""
    return _format_frame(_encode_data_url(_render_figure(figure)), "", alt_text)


def _format_frame(source: str, text: str, alt_text: str, is_visible: bool = True) -> str:
    """Return an `<img>` element for the URL `source`, which holds the slider's `text` for it."""
    display = "block" if is_visible else "none"
    return (
        f'<img alt="{html.escape(alt_text)}" data-value="{html.escape(text)}"'
        f' src="{source}" style="display: {display}; width: 100%; max-width: {_WIDTH_PIXELS}px">'
    )
