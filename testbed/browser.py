"""Headless Chromium, driven over its DevTools pipe. It can resolve no name but loopback's."""

import base64
import json
import os
import select
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testbed.process import Process, wait_for

PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser"]
# A name that leads to this machine, as the domain of a page that rebinds its DNS does.
REBOUND_HOST = "rebound.test"
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    f"--host-resolver-rules=MAP {REBOUND_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-crash-reporter",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-lcd-text",
    "--font-render-hinting=none",
    "--hide-scrollbars",
    "--no-first-run",
]
ANSWER_SECONDS = 120


class Browser(Process):
    def __init__(self, folder: Path) -> None:
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        if not program:
            raise RuntimeError("Chromium is missing: run scripts/system-packages test")
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("commands", "replies"):
            os.mkfifo(folder / name)
        self._commands = os.open(folder / "commands", os.O_RDWR)
        self._replies = os.open(folder / "replies", os.O_RDWR)
        self._unread = b""
        self._calls = 0
        self.events: list[dict[str, Any]] = []
        flags = [*FLAGS, f"--user-data-dir={folder / 'profile'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium has no sandbox for root
        with_pipes = ["sh", "-c", 'exec "$@" 3<commands 4>replies', "sh"]
        command = [*with_pipes, program, *flags]
        super().__init__("chromium", command, folder / "chromium.log", cwd=folder)

    def call(self, method: str, session: str | None = None, **params: Any) -> Any:
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params}
        if session:
            message["sessionId"] = session
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._calls:
            self.events.append(reply)
        if "error" in reply:
            raise RuntimeError(f"{method} failed: {reply['error']}")
        return reply["result"]

    def close(self) -> None:
        # Chromium takes its own children with it when its pipe closes.
        os.close(self._commands)
        try:
            self.wait(30)
        finally:
            self.kill()
            os.close(self._replies)

    def _receive(self) -> Any:
        silent_seconds = 0
        while b"\0" not in self._unread:
            if select.select([self._replies], [], [], 1)[0]:
                self._unread += os.read(self._replies, 1 << 20)
                continue
            self.check_running()
            silent_seconds += 1
            if silent_seconds > ANSWER_SECONDS:
                raise TimeoutError(f"Chromium does not answer; its log ends:\n{self.log_tail()}")
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


class Page(ABC):
    """What tests need of a tab, in any browser."""

    @abstractmethod
    def evaluate(self, script: str) -> Any:
        """The value of an expression, or of the promise that it gives."""

    @abstractmethod
    def errors(self) -> list[str]:
        """Uncaught exceptions, and whatever the page's security policy blocked."""

    def text(self, selector: str = "body") -> str:
        """What a person sees of the matching elements, one to a line."""
        shown = f"[...document.querySelectorAll({json.dumps(selector)})]"
        shown += ".filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent)"
        return "\n".join(self.evaluate(shown))

    def wait_for_text(self, selector: str, wanted: str) -> None:
        try:
            wait_for(lambda: wanted in self.text(selector), f"{wanted!r} in {selector}")
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the page says:\n{self.text()}\n{self.errors()}") from None


class Tab(Page):
    """A page with storage of its own, which records its requests and its errors."""

    def __init__(self, browser: Browser, width: int = 1200, scale: float = 1) -> None:
        self._browser = browser
        self._context = browser.call("Target.createBrowserContext")
        target = browser.call("Target.createTarget", url="about:blank", **self._context)
        self._session = browser.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ("Network", "Runtime", "Log", "Page"):
            self.call(f"{domain}.enable")
        self.resize(width, scale)

    def call(self, method: str, **params: Any) -> Any:
        return self._browser.call(method, self._session, **params)

    def close(self) -> None:
        self._browser.call("Target.disposeBrowserContext", **self._context)

    def resize(self, width: int, scale: float = 1) -> None:
        size = {"width": width, "height": 600, "deviceScaleFactor": scale}
        self.call("Emulation.setDeviceMetricsOverride", mobile=False, **size)

    def prefer(self, color_scheme: str) -> None:
        feature = {"name": "prefers-color-scheme", "value": color_scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def open(self, url: str) -> None:
        loads = len(self.events("Page.loadEventFired"))
        self.call("Page.navigate", url=url)
        wait_for(lambda: len(self.events("Page.loadEventFired")) > loads, f"{url} to load")

    def evaluate(self, script: str) -> Any:
        reply = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        if "exceptionDetails" in reply:
            thrown = reply["exceptionDetails"]["exception"]
            raise RuntimeError(f"{script} threw {thrown.get('description')}")
        return reply["result"].get("value")

    def paste(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def events(self, method: str) -> list[Any]:
        self._browser.call("Browser.getVersion")  # events are read on the way to a reply
        return [
            event["params"]
            for event in self._browser.events
            if event.get("sessionId") == self._session and event.get("method") == method
        ]

    def requests(self) -> list[str]:
        return [event["request"]["url"] for event in self.events("Network.requestWillBeSent")]

    def errors(self) -> list[str]:
        thrown = [
            str(event["exceptionDetails"]) for event in self.events("Runtime.exceptionThrown")
        ]
        logged = [event["entry"] for event in self.events("Log.entryAdded")]
        return thrown + [entry["text"] for entry in logged if entry["source"] == "security"]

    def screenshot(self) -> bytes:
        """The whole page as a PNG."""
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        reply = self.call(
            "Page.captureScreenshot", captureBeyondViewport=True, clip={**size, "scale": 1}
        )
        return base64.b64decode(reply["data"])


@contextmanager
def running_browser(folder: Path) -> Iterator[Browser]:
    browser = Browser(folder)
    browser.spawn()
    try:
        yield browser
    finally:
        browser.close()
