"""Open the built book in Chromium, from its directory and offline. As a command, save screenshots."""

import argparse
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import repository
import yaml
from playwright.sync_api import Browser, ConsoleMessage, Page, Route, sync_playwright

HTML_DIRECTORY = Path(os.environ.get("EPGNET_BUILD", repository.ROOT)).absolute() / "_build" / "html"
VIEWPORTS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 360, "height": 740}}
#: The timeout for loading a page and for a screenshot. It allows for a long chapter on a busy machine.
_TIMEOUT_MS = 120_000


def list_page_names() -> list[str]:
    """Return the names in the table of contents, such as `book/index`."""
    toc = yaml.safe_load((repository.ROOT / "_toc.yml").read_text(encoding="utf-8"))
    return [toc["root"], *(entry["file"] for part in toc["parts"] for entry in part["chapters"])]


def find_chromium() -> str | None:
    """Return the path of the browser's executable, or None if there is none."""
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def get_unavailable_reason() -> str | None:
    """Return why the browser cannot open the book, or None if it can."""
    if not find_chromium():
        return "Chromium is not on the path. Install it, or name a browser in CHROMIUM."
    if not (HTML_DIRECTORY / "index.html").exists():
        return "The book is not built. Run `make book` or `make preview`."
    return None


@contextmanager
def launch_browser() -> Iterator[Browser]:
    """Yield a headless Chromium."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium()) as browser,
    ):
        yield browser


def set_viewport(page: Page, viewport_name: str) -> None:
    """Resize `page` to the entry `viewport_name` of `VIEWPORTS`, and wait for two animation frames."""
    page.set_viewport_size(VIEWPORTS[viewport_name])
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


@contextmanager
def open_page(
    browser: Browser, relative_url: str, viewport_name: str = "desktop"
) -> Iterator[tuple[Page, list[str]]]:
    """Open a page of the book, with all network requests blocked.

    Args:
        browser: The browser.
        relative_url: The page, such as `book/index.html`.
        viewport_name: A key of `VIEWPORTS`.

    Yields:
        The rendered page, and a list to which its errors are appended as they occur.
    """
    errors: list[str] = []

    def block_request(route: Route) -> None:
        errors.append(f"{route.request.url} is outside the book")
        route.abort()

    def record_console_error(message: ConsoleMessage) -> None:
        if message.type == "error":
            errors.append(f"{message.text} ({message.location['url']})")

    with browser.new_context(viewport=VIEWPORTS[viewport_name], reduced_motion="reduce") as context:
        context.route(lambda url: url.startswith("http"), block_request)
        page = context.new_page()
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(f"{HTML_DIRECTORY.as_uri()}/{relative_url}", timeout=_TIMEOUT_MS)
        page.wait_for_selector("html.settled", state="attached")
        yield page, errors


def save_screenshots(browser: Browser, page_name: str, output_directory: Path) -> None:
    """Save a page with its solutions expanded, for each viewport and theme."""
    with open_page(browser, f"{page_name}.html") as (page, _):
        page.evaluate("document.querySelectorAll('.solution').forEach(details => details.open = true)")
        for viewport_name, theme in itertools.product(VIEWPORTS, ("light", "dark")):
            set_viewport(page, viewport_name)
            page.emulate_media(color_scheme=theme)
            path = output_directory / f"{Path(page_name).name}-{viewport_name}-{theme}.png"
            page.screenshot(path=path, full_page=True, animations="disabled", timeout=_TIMEOUT_MS)


def main() -> None:
    """Save screenshots of the pages on the command line, and print their directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help="names such as book/quickstart; all by default")
    page_names = parser.parse_args().pages or list_page_names()
    if reason := get_unavailable_reason():
        parser.error(reason)
    output_directory = HTML_DIRECTORY.with_name("screenshots")
    with launch_browser() as browser:
        for page_name in page_names:
            save_screenshots(browser, page_name, output_directory)
    print(output_directory)


if __name__ == "__main__":
    main()
