import base64
import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from epgnet.widgets import slider


def draw_filled_figure(colour):
    figure = plt.figure(figsize=(4, 1))
    figure.add_axes((0, 0, 1, 1), facecolor=colour)
    return figure


def parse_html(widget):
    return BeautifulSoup(widget._repr_mimebundle_()["text/html"], "html.parser")


def find_image_elements(widget):
    return parse_html(widget)("img")


def read_centre_pixel(data):
    return Image.open(io.BytesIO(data)).convert("RGB").getpixel((360, 90))


def test_slider_holds_one_frame_per_value_and_start_frame_as_still():
    open_figure_numbers = plt.get_fignums()
    widget = slider(draw_filled_figure, {"first": "red", "second": "blue"}, "Colour", alt="A bar.", start=1)
    colours = [
        read_centre_pixel(base64.b64decode(image["src"].split(",")[1]))
        for image in find_image_elements(widget)
    ]
    np.testing.assert_allclose(colours, [(255, 0, 0), (0, 0, 255)], atol=3)
    assert [image["alt"] for image in find_image_elements(widget)] == [
        "A bar. Colour: first.",
        "A bar. Colour: second.",
    ]
    assert read_centre_pixel(widget._repr_mimebundle_()["image/png"]) == colours[1]
    assert ["none" in image["style"] for image in find_image_elements(widget)] == [True, False]
    control = parse_html(widget).input
    assert [control[key] for key in ("value", "aria-label", "aria-valuetext")] == ["1", "Colour", "second"]
    assert plt.get_fignums() == open_figure_numbers


def test_slider_escapes_html():
    text = '"><script>alert(1)</script>'
    widget = slider(draw_filled_figure, {text: "red", "blue": "blue"}, text, alt=text)
    assert find_image_elements(widget)[0]["alt"] == f"{text} {text}: {text}."
    assert not parse_html(widget).script


def test_slider_of_twelve_line_plots_is_under_150_kb():
    def draw_sine(rate):
        figure, ax = plt.subplots(figsize=(6.4, 3))
        ax.plot(np.sin(rate * np.linspace(0, 3, 500)))
        return figure

    widget = slider(draw_sine, np.arange(1, 13, dtype=np.float32) / 3, "Rate", alt="A sine.")
    assert sum(len(image["src"]) for image in find_image_elements(widget)) < 150_000
    assert find_image_elements(widget)[0]["data-value"] == "0.333333"


@pytest.mark.parametrize(
    "override",
    [
        {"draw": 3},
        {"draw": lambda value: None},
        {"values": ["red"]},
        {"values": "red"},
        {"values": 3},
        {"values": itertools.count()},
        {"label": None},
        {"alt": None},
        {"start": 2},
    ],
)
def test_slider_error_names_invalid_argument(override):
    with pytest.raises(ValueError, match=f"^{next(iter(override))}"):
        slider(
            **{"draw": draw_filled_figure, "values": ["red", "blue"], "label": "Colour", "alt": "A bar."}
            | override
        )
