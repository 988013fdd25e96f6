"""The widgets in a real JupyterLab, which this test starts on the loopback address, in Chromium."""

import json
import os
import secrets
import subprocess
import sys
import time

import browser
import nbformat
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
TIMEOUT_S = 180
SLIDER_CELL = """import matplotlib.pyplot as plt
import epgnet

def draw_bar(height):
    figure, ax = plt.subplots(figsize=(4, 1))
    ax.bar(0, height)
    return figure

epgnet.widgets.slider(draw_bar, [10, 20, 30], "Height", alt="A bar.", start=1)"""
EXPLORER_CELL = """flips = epgnet.trains.lobes([35, 60], 200)
sequence = epgnet.Sequence(flips, 12, 3, ti_ms=20, pulse="sinc")
epgnet.widgets.explore_signals(sequence)"""


def wait_for_server_url(runtime_directory, server):
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline and server.poll() is None:
        for path in runtime_directory.glob("jpserver-*.json"):
            if text := path.read_text():
                return json.loads(text)["url"]
        time.sleep(0.2)
    pytest.fail("JupyterLab did not start.")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """A notebook with a slider and the explorer, whose cells have been started."""
    if not browser.find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the path.")
    directory = tmp_path_factory.mktemp("jupyterlab")
    cells = [nbformat.v4.new_code_cell(source) for source in (SLIDER_CELL, EXPLORER_CELL)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), directory / "widgets.ipynb")
    token = secrets.token_hex()
    environment = os.environ | {"JUPYTER_TOKEN": token}
    environment["PATH"] = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    environment |= {f"JUPYTER_{name}_DIR": str(directory / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    command = [
        *(
            sys.executable,
            "-m",
            "jupyterlab",
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--expose-app-in-browser",
        ),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with (
        subprocess.Popen(command, cwd=directory, env=environment) as server,
        browser.launch_browser() as chromium,
    ):
        try:
            url = wait_for_server_url(directory / "RUNTIME", server)
            page = chromium.new_page(viewport={"width": 1280, "height": 1400})
            page.set_default_timeout(1000 * TIMEOUT_S)
            page.goto(f"{url}lab/tree/widgets.ipynb?token={token}")
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
            )
            page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
            yield page
        finally:
            server.terminate()


def test_slider_is_live_widget_in_jupyterlab(page):
    output = page.locator(".jp-OutputArea-output .jupyter-widgets.widget-vbox").nth(0)
    image = output.locator("img")
    expect(image).to_have_attribute("alt", "A bar. Height: 20.", timeout=1000 * TIMEOUT_S)
    output.get_by_role("slider").press("ArrowRight")
    expect(image).to_have_attribute("alt", "A bar. Height: 30.", timeout=1000 * TIMEOUT_S)
    assert not page.locator(".epgnet-slider").count()


def test_explorer_redraws_for_each_control_in_jupyterlab(page):
    output = page.locator(".jp-OutputArea-output .jupyter-widgets.widget-vbox").nth(1)
    image = output.locator("img")
    image.wait_for()
    expect(output.get_by_role("slider")).to_have_count(4)
    for control in output.get_by_role("slider").all():
        source = image.get_attribute("src")
        control.press("ArrowRight")
        expect(image).not_to_have_attribute("src", source, timeout=1000 * TIMEOUT_S)
    source = image.get_attribute("src")
    output.get_by_role("combobox").select_option("spline5")
    expect(image).not_to_have_attribute("src", source, timeout=1000 * TIMEOUT_S)
