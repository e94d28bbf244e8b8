"""A real Chromium, in a namespace from which it can reach nothing else, driven over WebDriver."""

import base64
import http.client
import json
import os
import signal
import subprocess

from real.netns import socket_in
from support import PATIENCE, wait_for

DRIVER_PORT = 9515
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"


class Browser:
    def __init__(self, folder, namespace):
        folder.mkdir()
        self._namespace = namespace
        self._driver = subprocess.Popen(
            [*namespace.enter, "chromedriver", f"--port={DRIVER_PORT}"],
            env={"PATH": os.environ["PATH"], "HOME": folder},
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        wait_for(self._listens, "chromedriver")
        flags = ["--headless=new", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}"]
        wanted = {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
        self._session = "/session"
        self._session += "/" + self._post("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def close(self):
        os.killpg(self._driver.pid, signal.SIGKILL)
        self._driver.wait()

    def open(self, url):
        self._post("/url", url=url)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self._post("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)

    def value(self, expression):
        return self._post("/execute/sync", script=f"return {expression}", args=[])

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.map(one => one.textContent)")

    def click(self, selector):
        self._post(f"{self._find(selector)}/click")

    def type(self, selector, keys):
        self._post(f"{self._find(selector)}/value", text=keys)

    def errors(self):
        return [one for one in self._post("/se/log", type="browser") if one["level"] == "SEVERE"]

    def screenshot(self):
        shot = self._post("/goog/cdp/execute", cmd="Page.captureScreenshot", params={})
        return base64.b64decode(shot["data"])

    def _find(self, selector):
        return "/element/" + self._post("/element", using="css selector", value=selector)[ELEMENT]

    def _listens(self):
        with socket_in(self._namespace) as probe:
            return probe.connect_ex(("127.0.0.1", DRIVER_PORT)) == 0

    def _post(self, path, **body):
        connection = http.client.HTTPConnection("127.0.0.1", DRIVER_PORT)
        with socket_in(self._namespace) as connection.sock:
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect(("127.0.0.1", DRIVER_PORT))
            connection.request("POST", self._session + path, json.dumps(body))
            reply = connection.getresponse()
            value = json.load(reply)["value"]
        assert reply.status == 200, value
        return value
