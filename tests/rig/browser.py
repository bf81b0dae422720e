"""Headless Chromium, driven through ChromeDriver's WebDriver protocol."""

import base64
import json
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager

from tests.rig.waiting import wait_until

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--window-size=1200,900"),
]
_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Browser:
    def __init__(self, driver_url, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
        self._url = f"{driver_url}/session"
        self._url += "/" + self.call("", {"capabilities": {"alwaysMatch": options}})["sessionId"]

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        with _DIRECT.open(
            urllib.request.Request(self._url + path, data, method=method), timeout=120
        ) as reply:
            return json.load(reply)["value"]

    def open(self, url):
        self.call("/url", {"url": url})

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector):
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())", selector
        )

    def follow(self, selector):
        """Clicks, and waits for the next page."""
        self.evaluate("window.isOld = true")
        self.call(f"{self._find(selector)}/click", {})
        wait_until(
            lambda: self.evaluate("!window.isOld && document.readyState == 'complete'"), "the next page"
        )

    def type(self, selector, text):
        self.call(f"{self._find(selector)}/value", {"text": text})

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot"))

    def _find(self, selector):
        return "/element/" + self.call("/element", {"using": "css selector", "value": selector})[_ELEMENT]


@contextmanager
def chromium(profile):
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(
                found[1]
                for line in driver.stdout
                if (found := re.search(r"successfully on port (\d+)", line))
            )
            browser = Browser(f"http://127.0.0.1:{port}", profile)
            try:
                yield browser
            finally:
                browser.call("", method="DELETE")
        finally:
            driver.terminate()
