import http.client
import json
from urllib.parse import urlsplit

import pytest

from support.browser import browser, open_tab, tab  # noqa: F401
from support.harness import TIMEOUT_S, Process, wait_until


class Editor(Process):
    """`motefix setup` as a process, with a client for its API."""

    def __init__(self, log_directory, site_path):
        super().__init__(log_directory, "setup", "--site", site_path)
        wait_until(lambda: self.output.endswith("\n") or self.process.poll() is not None)
        self.url = self.output.strip()
        assert self.url, self.log

    def request(self, path, body=None, **headers):
        """`path` is relative to the printed address, unless it begins with a slash."""
        url = urlsplit(self.url)
        connection = http.client.HTTPConnection(url.hostname, url.port, timeout=TIMEOUT_S)
        target = path if path.startswith("/") else url.path + path
        connection.request("GET" if body is None else "POST", target, body, {"Connection": "close", **headers})
        return connection.getresponse()

    def post(self, action, content=None, expected_status=200):
        response = self.request(f"api/{action}", json.dumps(content))
        result = json.load(response)
        assert response.status == expected_status, result
        return result

    def get_state(self):
        return json.load(self.request("api/state"))


@pytest.fixture
def start_editor(register_cleanup, tmp_path_factory):
    return lambda site_path: register_cleanup(Editor(tmp_path_factory.mktemp("logs"), site_path))
