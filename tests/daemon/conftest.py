from itertools import count

import pytest

from motefix_protocol.fields import ReportHeader
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.messages import Status, build_packet
from support import ideal_site
from support.daemon_runner import build_daemon_command
from support.harness import Process, PseudoTerminal
from support.stock_network import StockNetwork


class Lab:
    """The ideal site with one tag. Each of two sinks serves half of the anchors, and both serve anchor 5."""

    def __init__(self, directory, register_cleanup, broker):
        self.directory, self._register_cleanup, self._broker = directory, register_cleanup, broker
        self.terminals = [register_cleanup(PseudoTerminal(directory / name)).connect() for name in ("sink-a", "sink-b")]
        self.anchors_by_terminal = dict(zip(self.terminals, ([1, 2, 3, 4, 5], [5, 6, 7, 8]), strict=True))
        self.motes = register_cleanup(ideal_site.MoteNetwork(self.anchors_by_terminal, {101: (3, 2)}))
        self._status_sequence = count()
        self.write_site()

    def write_site(self, extra_toml="", mqtt_toml=None, **options):
        sinks_toml = "".join(f'[[sinks]]\nurl = "{terminal.path}"\n' for terminal in self.terminals)
        mqtt_toml = mqtt_toml or f'url = "{self._broker.url}"'
        toml = f"{sinks_toml}[mqtt]\n{mqtt_toml}\n{extra_toml}"
        self.site_path = ideal_site.write_site(self.directory, toml, **options)

    def send_status(self, address, role, battery_mv):
        status = Status(ReportHeader(address, 1, next(self._status_sequence)), role, 1, (1, 0), battery_mv)
        self.terminals[0].write(encode_mote_frame(build_packet(status, address).encode()))

    def start_daemon(self, prints_messages=True, **options):
        arguments = ["run", "--site", self.site_path, *(["--print"] if prints_messages else [])]
        return self._register_cleanup(Process(self.directory, *arguments, **options))


@pytest.fixture
def lab(tmp_path, register_cleanup, broker):
    return Lab(tmp_path, register_cleanup, broker)


class StockLab:
    """The ideal site with receive-only sinks, one tag, and a survey of fixed transmitters that are off at first."""

    SURVEY = frozendict(enumerate([(x, y) for x in (1, 4, 8, 11) for y in (1, 3, 7)], 201))

    def __init__(self, directory, register_cleanup, broker):
        self.directory, self._register_cleanup, self._broker = directory, register_cleanup, broker
        self.network = register_cleanup(StockNetwork(directory, {101: (3, 2)}))
        self.write_site()

    def write_site(self, anchors=ideal_site.ANCHORS, survey=None, wrong_nodes=frozendict()):
        if survey:
            rows = "".join(f"{sender},{x},{y}\n" for sender, (x, y) in survey.items())
            (self.directory / "survey.csv").write_text(f"id,x,y\n{rows}")
        toml = f'{self.network.format_sinks(wrong_nodes)}[mqtt]\nurl = "{self._broker.url}"\n[locate]\ninterval = 0.5\n'
        self.site_path = ideal_site.write_site(self.directory, toml, anchors, 'survey = "survey.csv"' if survey else "")

    def start_daemon(self, *options):
        command = build_daemon_command(*options)
        return self._register_cleanup(Process(self.directory, "run", "--site", self.site_path, command=command))


@pytest.fixture
def stock_lab(tmp_path, register_cleanup, broker):
    return StockLab(tmp_path, register_cleanup, broker)
