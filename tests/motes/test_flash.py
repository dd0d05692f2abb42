"""The image builds and fits, and `motefix flash` programs each mote with its own copy."""

import os
import subprocess
import sys

import pytest
import serial
from click.testing import CliRunner

from motefix.commands.flash import command
from motefix.motes import discovery, flashing
from motefix_protocol.fields import Role
from motefix_protocol.settings import Settings
from support.firmware_network import FIRMWARE_DIRECTORY
from support.harness import PseudoTerminal, run_motefix

FAKE_TOOL = f"""#!{sys.executable}
import shutil, sys
*options, port, image = sys.argv[1:]
if port.endswith("unresponsive"):
    sys.exit("Invoking BSL...\\nsynchronization failed")
shutil.copy(image, port + ".flashed")
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("build")
    subprocess.run(["make", "-C", FIRMWARE_DIRECTORY, f"BUILD={directory}"], check=True)
    return directory / "motefix.ihex"


@pytest.fixture
def flash(image, tmp_path, monkeypatch, register_cleanup):
    (tmp_path / "tos-bsl").write_text(FAKE_TOOL)
    (tmp_path / "tos-bsl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    for name in "a", "b", "unresponsive":
        register_cleanup(PseudoTerminal(tmp_path / name)).connect()
    return lambda line, **options: run_motefix("flash", "--image", image, "--tool", "tos-bsl", *line.split(), **options)


def read_memory(path):
    content = {}
    for line in path.read_text().split():
        record = bytes.fromhex(line.removeprefix(":"))
        assert sum(record) % 256 == 0
        if record[3] == 0:
            content.update(enumerate(record[4:-1], int.from_bytes(record[1:3])))
    return content


def test_image_fits_flash_and_ram(image):
    content = read_memory(image)
    assert min(content) >= 0x10000 - 48 * 1024
    assert max(content) == 0xFFFF
    assert content[0xFFFE] | content[0xFFFF] << 8 in content
    sizes = subprocess.run(["llvm-size", image.with_suffix(".elf")], capture_output=True, text=True, check=True)
    _, data, bss = map(int, sizes.stdout.splitlines()[1].split()[:3])
    assert 0 < data + bss <= 9 * 1024


def test_identity_is_written_at_the_linked_address(flash, image, tmp_path):
    result = flash("b a --sinks 1 --tags 300 --channels 26,11-12", input="y\n")
    assert result.stdout.endswith("id,role,port\n1,sink,b\n300,tag,a\n")
    symbols = subprocess.run(["llvm-nm", image.with_suffix(".elf")], capture_output=True, text=True, check=True)
    identity_address = next(
        int(line.split()[0], 16) for line in symbols.stdout.splitlines() if line.endswith(" identity")
    )
    identity = bytes([1, 44, Role.TAG, 0xFF]) + Settings(channels=(11, 12, 26)).encode()
    assert identity_address not in read_memory(image)
    assert read_memory(tmp_path / "a.flashed") == read_memory(image) | dict(enumerate(identity, identity_address))


def test_one_failure_is_reported_and_the_other_motes_are_flashed(flash):
    result = flash("a unresponsive b --anchors 2-4 --yes", expected_status=1)
    assert result.stdout == "id,role,port\n2,anchor,a\n4,anchor,b\n"
    assert "synchronization failed" in result.stderr
    assert "not flashed: anchor 3" in result.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a b --anchors 1-2", "Aborted"),
        ("a b --anchors 1 --yes", "1 ids are given for 2 motes"),
        ("a b --anchors 1 --tags 1 --yes", "the id 1 is given twice"),
        ("a ./a --anchors 1,2 --yes", "is given twice"),
        ("a c --anchors 1,2 --yes", "c: absent"),
        ("a --anchors 65535 --yes", "from 0 to 65534"),
        ("a --anchors 1 --channels 10 --yes", "from 11 to 26"),
        ("a --anchors 1 --yes --image tos-bsl", "not a complete image"),
        ("a --anchors 1 --yes --image none.ihex", "run `make firmware`"),
    ],
)
def test_invalid_arguments_erase_nothing(flash, image, tmp_path, line, cause):
    result = CliRunner().invoke(command, ["--image", str(image), "--tool", "tos-bsl", *line.split()], input="n\n")
    assert result.exit_code
    assert cause in f"{result.stderr}{result.exception}"
    assert not list(tmp_path.glob("*.flashed"))


def test_busy_port_is_not_flashed(flash):
    with serial.Serial("a", exclusive=True):
        assert "a: busy" in flash("a --anchors 1 --yes", expected_status=1).stderr


def test_other_serial_adapters_are_not_discovered(tmp_path, monkeypatch):
    motes = ["usb-FTDI_MTM-CM5000MSP_B", "usb-Moteiv_tmote_sky_C", "usb-XBOW_Crossbow_Telos_Rev.B_A"]
    for name in *motes, "usb-FTDI_FT232R_USB_UART_D":
        (tmp_path / name).touch()
    monkeypatch.setattr(discovery, "SERIAL_BY_ID_DIRECTORY", tmp_path)
    assert discovery.find_attached_motes() == [str(tmp_path / name) for name in motes]


def test_bootloader_is_entered_and_left_for_msp430_bsl(tmp_path, monkeypatch, register_cleanup):
    port, copy = str(register_cleanup(PseudoTerminal(tmp_path / "a")).connect().path), tmp_path / "a.flashed"
    (tmp_path / "msp430-bsl").write_text(FAKE_TOOL)
    (tmp_path / "msp430-bsl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    switched = []
    monkeypatch.setattr(flashing, "write_i2c_switch", lambda _, commands: switched.append((commands, copy.exists())))
    flashing.flash_mote(flashing.find_tool(None), port, b"image")
    assert switched == [((1, 3, 1, 3, 2, 0), False), ((3, 2, 0), True)]
