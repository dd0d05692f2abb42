from click.testing import CliRunner

from motefix.cli import cli
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.tinyos_apps import build_rssi_demo_packet
from support import ideal_site
from support.harness import PseudoTerminal, find_free_port
from support.log_formats import encode_telos_1x_frame
from support.threads import call_repeatedly

FRAME = encode_mote_frame(build_rssi_demo_packet(126, -60).encode())


def run_check(site, seconds):
    result = CliRunner().invoke(cli, ["check", "--site", str(site), "--seconds", seconds], catch_exceptions=False)
    return result.exit_code, result.stdout


def test_check_passes_a_working_site(register_cleanup, tmp_path, broker):
    terminal = register_cleanup(PseudoTerminal(tmp_path / "mote")).connect()
    site = ideal_site.write_site(
        tmp_path, f'[[sinks]]\nurl = "{terminal.path}"\nnode = "1"\n[mqtt]\nurl = "{broker.url}"'
    )
    with call_repeatedly(lambda: terminal.write(FRAME)):
        status, output = run_check(site, "1")
    assert status == 0
    for expected_text in (
        "readings from",
        "treated as tags: 126",
        "not heard: 2, 3, 4, 5, 6, 7, 8;",
        "only the tags calibrate the site",
        "accepts the connection",
    ):
        assert expected_text in output


def test_check_names_each_fault(register_cleanup, tmp_path):
    faults = {
        "silent": b"",
        "sends text": b"Contiki started\n" * 9,
        "baud": b"\x98\xe6" * 50,
        "1.x": encode_telos_1x_frame(4, b""),
    }
    terminals = [register_cleanup(PseudoTerminal(tmp_path / f"mote{index}")).connect() for index in range(len(faults))]
    sinks = "".join(f'[[sinks]]\nurl = "{tmp_path}/mote{index}"\n' for index in range(len(faults) + 1))
    site = ideal_site.write_site(tmp_path, f'{sinks}node = "77"\n[mqtt]\nurl = "mqtt://127.0.0.1:{find_free_port()}"')
    with call_repeatedly(lambda: list(map(PseudoTerminal.write, terminals, faults.values(), strict=True))):
        status, output = run_check(site, "1")
    problems = [line for line in output.splitlines() if line.startswith("problem")]
    assert status == 1
    for line, expected_text in zip(problems, ["anchors table: 77", *faults, "absent:", "broker"], strict=True):
        assert expected_text in line
