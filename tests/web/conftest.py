import http.client
import json
from urllib.parse import urlsplit

import pytest

from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.engine.engine import Engine
from motefix.engine.fitting import fit_calibration
from motefix.engine.registry import NodeRegistry
from motefix.site.loader import load_site
from motefix.web.service import WebService
from support import ideal_site
from support.browser import browser, open_tab, tab  # noqa: F401
from support.harness import TIMEOUT_S


class WebHarness:
    """A web service in this process, fed by an engine that ticks on request."""

    def __init__(self, site_path, links, truth):
        self.site, self.t = load_site(site_path), 0.0
        self.service = WebService(self.site, truth)
        self.engine = Engine(self.site.engine_config, self.build_solver(links))
        self.service.start()

    def build_solver(self, links):
        config = self.site.engine_config
        reference_links = NodeRegistry(config).classify(ideal_site.build_readings(0, links)).reference_links
        return build_calibrated_solver(config, fit_calibration(config, reference_links))

    def run_tick(self, tags, elapsed_s=1.0):
        self.t += elapsed_s
        result = self.engine.run_tick(self.t, ideal_site.build_readings(self.t, ideal_site.generate_links(tags)))
        self.service.publish(result.messages, result.snapshot)

    def publish(self, *messages):
        self.service.publish(messages, self.engine.take_snapshot())

    def request(self, path, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", urlsplit(self.service.url).port, timeout=TIMEOUT_S)
        connection.request(method, path, headers={"Connection": "close", **headers})
        return connection.getresponse()

    def get_json(self, path):
        return json.load(self.request(path))

    def subscribe(self):
        """Open the event stream, and return a function that reads the next event with a given name."""
        stream = self.request("/events")

        def read_event(name):
            while (line := stream.readline()) != f"event: {name}\n".encode():
                assert line, "the stream ended"
            return json.loads(stream.readline().removeprefix(b"data: "))

        return read_event

    def close(self):
        self.service.close()


@pytest.fixture
def start_web(register_cleanup, tmp_path):
    def start_web(links=None, truth=None, **site_options):
        site_path = ideal_site.write_site(tmp_path, **site_options)
        return register_cleanup(WebHarness(site_path, links or ideal_site.generate_links({}), truth))

    return start_web
