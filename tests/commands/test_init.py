from click.testing import CliRunner

from motefix.cli import cli
from motefix.errors import MotefixError
from motefix.motes import discovery
from motefix.site.loader import load_site


def test_init_writes_a_loadable_site_and_overwrites_nothing(tmp_path, monkeypatch):
    names = ["usb-Moteiv_tmote_sky_M4A1-if00-port0", "usb-FTDI_FT232R_A9-if00-port0"]
    for name in names:
        (tmp_path / name).touch()
    monkeypatch.setattr(discovery, "SERIAL_BY_ID_DIRECTORY", tmp_path)
    site = tmp_path / "lab/site.toml"
    output = CliRunner().invoke(cli, ["init", "--site", str(site)]).stdout
    assert all(name in output and name in site.read_text() for name in names)
    with site.with_name("anchors.csv").open("a") as anchors:
        anchors.write("1,0,0\n2,5,0\n3,0,5\n")
    assert [sink.url for sink in load_site(site).config.sinks] == [str(tmp_path / names[0])]
    site.write_text("existing")
    assert isinstance(CliRunner().invoke(cli, ["init", "--site", str(site)]).exception, MotefixError)
    assert site.read_text() == "existing"
