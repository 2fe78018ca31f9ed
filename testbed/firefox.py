"""Headless Firefox, driven over Marionette. It resolves no name, and connects only to loopback."""

import base64
import json
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testbed.browser import ANSWER_SECONDS, Page
from testbed.process import Process, free_port, wait_for

PROGRAMS = ["firefox-esr", "firefox"]
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "browser.search.update": False,
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.server": "",
    "toolkit.telemetry.unified": False,
    # Spare processes would only slow a small machine down.
    "dom.ipc.processPrelaunch.enabled": False,
    "widget.gtk.overlay-scrollbars.enabled": True,
}
ENVIRONMENT = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}


class Firefox(Process):
    def __init__(self, folder: Path) -> None:
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        if not program:
            raise RuntimeError("Firefox is missing: run scripts/system-packages test")
        self._port = free_port()
        self._calls = 0
        profile = folder / "profile"
        profile.mkdir(parents=True)
        preferences = {**PREFERENCES, "marionette.port": self._port}
        lines = [f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in preferences.items()]
        (profile / "user.js").write_text("".join(lines))
        flags = ["--headless", "--no-remote", "--marionette", "--remote-allow-system-access"]
        environment = {**ENVIRONMENT, "HOME": str(folder)}
        command = [program, *flags, "--profile", str(profile)]
        super().__init__("firefox", command, folder / "firefox.log", env=environment)

    def ready(self) -> bool:
        try:
            connection = socket.create_connection(("127.0.0.1", self._port), ANSWER_SECONDS)
        except ConnectionRefusedError:
            return False
        with connection:
            self._stream = connection.makefile("rwb")
        self._receive()  # its greeting
        self.call("WebDriver:NewSession", timeouts={"script": ANSWER_SECONDS * 1000})
        return True

    def call(self, command: str, **params: Any) -> Any:
        self._calls += 1
        message = json.dumps([0, self._calls, command, params]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        if error:
            raise RuntimeError(f"{command} failed: {error['message']}")
        return result

    def in_own_window(self, script: str, *args: Any) -> Any:
        """Runs a function's body in Firefox's own window, which holds the tabs."""
        self.call("Marionette:SetContext", value="chrome")
        try:
            return self.call("WebDriver:ExecuteScript", script=script, args=args)["value"]
        finally:
            self.call("Marionette:SetContext", value="content")

    def close(self) -> None:
        self.call("Marionette:Quit", flags=["eForceQuit"])
        self._stream.close()
        self.wait()

    def _receive(self) -> Any:
        length = b""
        while (byte := self._stream.read(1)) != b":":
            if not byte:
                raise ConnectionError(f"Firefox has hung up; its log ends:\n{self.log_tail()}")
            length += byte
        return json.loads(self._stream.read(int(length)))


class FirefoxTab(Page):
    """A new tab, and so one with session storage of its own. Use one at a time."""

    def __init__(self, browser: Firefox, width: int = 1200) -> None:
        self._browser = browser
        self._first = browser.call("WebDriver:GetWindowHandle")["value"]
        opened = browser.call("WebDriver:NewWindow", type="tab", focus=True)
        browser.call("WebDriver:SwitchToWindow", handle=opened["handle"])
        browser.in_own_window("Services.console.reset()")
        self.resize(width)

    def close(self) -> None:
        self._browser.call("WebDriver:CloseWindow")
        self._browser.call("WebDriver:SwitchToWindow", handle=self._first)

    def resize(self, width: int) -> None:
        # The window itself cannot be as narrow as a phone.
        style = "gBrowser.selectedBrowser.style"
        self._browser.in_own_window(f"{style}.minWidth = {style}.maxWidth = '{width}px'")
        wait_for(lambda: self.evaluate("innerWidth") == width, "the tab to be resized")

    def prefer(self, color_scheme: str) -> None:
        self._browser.in_own_window(
            "Services.prefs.setIntPref('layout.css.prefers-color-scheme.content-override', arguments[0])",
            ["dark", "light"].index(color_scheme),
        )

    def open(self, url: str) -> None:
        self._browser.call("WebDriver:Navigate", url=url)

    def evaluate(self, script: str) -> Any:
        body = f"return ({script});"
        return self._browser.call("WebDriver:ExecuteScript", script=body, args=[])["value"]

    def paste(self, text: str) -> None:
        self.evaluate(f"document.execCommand('insertText', false, {json.dumps(text)})")

    def requests(self) -> list[str]:
        """Those of the page that is open."""
        entries = "performance.getEntries().filter(e => e instanceof PerformanceResourceTiming)"
        return list(self.evaluate(f"{entries}.map(e => e.name)"))

    def errors(self) -> list[str]:
        script = """
            return Services.console.getMessageArray()
                .filter(m => m instanceof Ci.nsIScriptError && !(m.flags & m.warningFlag))
                .filter(m => m.category.startsWith('CSP') || m.sourceName.startsWith('http'))
                .map(m => m.message);
        """
        return list(self._browser.in_own_window(script))

    def screenshot(self) -> bytes:
        """The whole page as a PNG."""
        return base64.b64decode(self._browser.call("WebDriver:TakeScreenshot", full=True)["value"])


@contextmanager
def running_firefox(folder: Path) -> Iterator[Firefox]:
    browser = Firefox(folder)
    try:
        browser.start()
        yield browser
        browser.close()
    finally:
        browser.kill()
