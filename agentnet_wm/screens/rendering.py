"""A page that a model wrote, as pixels. It runs no script, and reaches no network and no file."""

import queue
import shutil
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

from agentnet_wm.core.errors import Error
from agentnet_wm.screens.decoding import Pixels, ScreenDecoder

_ADDRESS = "http://page.invalid/"
_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:",
}
_NO_HOSTS = "--host-resolver-rules=MAP * ~NOTFOUND"  # for what no policy covers, such as a connection made in advance
_MILLISECONDS = 20_000

_Job = tuple[str, tuple[int, int], "Future[bytes | None]"]


def rendered(html: str, size: tuple[int, int]) -> Pixels | None:
    """None if the page takes too long, or crashes the browser."""
    if not find_spec("playwright"):
        raise Error("A prediction in HTML needs Chromium, and the extra: pip install 'agentnet-wm[html]'.")
    _jobs().put((html, size, done := Future[bytes | None]()))
    return ScreenDecoder().pixels(file) if (file := done.result()) else None


@cache
def _jobs() -> "queue.SimpleQueue[_Job]":
    """Playwright keeps to one thread, which must not be a notebook's. The browser ends when this process does."""
    threading.Thread(target=_serve, args=(jobs := queue.SimpleQueue[_Job](),), daemon=True).start()
    return jobs


def _serve(jobs: "queue.SimpleQueue[_Job]") -> None:
    from playwright.sync_api import sync_playwright

    driver = browser = None
    for html, size, done in iter(jobs.get, None):
        try:
            if not (browser and browser.is_connected()):
                path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
                driver = driver or sync_playwright().start()
                browser = driver.chromium.launch(executable_path=path, args=[_NO_HOSTS, "--no-proxy-server"])
            done.set_result(_screenshot(browser, html, size))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            done.set_exception(Error(f"Chromium did not start ({cause}). `playwright install chromium` gets one."))


def _screenshot(browser: Any, html: str, size: tuple[int, int]) -> bytes | None:
    from playwright.sync_api import Error as Failed

    def answer(route: Any) -> None:
        is_own = route.request.url == _ADDRESS
        route.fulfill(body=html.encode(errors="replace"), headers=_HEADERS) if is_own else route.abort()

    viewport = {"width": size[0], "height": size[1]}
    with suppress(Failed), browser.new_context(viewport=viewport, java_script_enabled=False) as context:
        context.set_default_timeout(_MILLISECONDS)
        context.route("**/*", answer)
        (page := context.new_page()).goto(_ADDRESS)
        return bytes(page.screenshot(caret="initial"))
    return None
