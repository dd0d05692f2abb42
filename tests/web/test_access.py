import base64
import socket
from urllib.parse import urlsplit

import pytest

from motefix.errors import SiteError
from motefix.site.loader import load_site
from motefix.web import auth
from motefix.web.service import WebService
from support import ideal_site

PATHS = ["/", "/main.js", "/events", "/api/tag?id=101", "/api/expected-error?floor=0", "/metrics", "/healthz"]
ANY_PORT = 'listen = "127.0.0.1:0"\n'


def encode_basic_auth(password):
    return "Basic " + base64.b64encode(f"anybody:{password}".encode()).decode()


def test_default_address_is_loopback(tmp_path):
    host, port = load_site(ideal_site.write_site(tmp_path, web_toml="")).config.web.address
    assert (str(host), port) == ("127.0.0.1", 8750)


def test_non_loopback_host_header_is_rejected_on_every_route(start_web):
    harness = start_web()
    for host in ["example.org", "localhost.example.org", "127.0.0.1.example.org:8750", "192.0.2.1", "[", ""]:
        assert {harness.request(path, Host=host).status for path in PATHS} <= {400, 403}, host
    for host in ["localhost", "LOCALHOST:9000", "127.0.0.1:8750", "[::1]:8750"]:
        assert harness.request("/", Host=host).status == 200


@pytest.mark.parametrize("source", ["file", "credential"])
def test_password_is_required_on_every_route(start_web, tmp_path, monkeypatch, source):
    monkeypatch.setattr(auth, "FAILED_LOGIN_DELAY_S", 0.001)
    (tmp_path / "web-password").write_text("sés:ame 7\r\n", "utf-8-sig")
    if source == "credential":
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    harness = start_web(web_toml=ANY_PORT + ('password_file = "web-password"' if source == "file" else ""))
    harness.run_tick({101: (3, 2)})
    assert "Basic" in harness.request("/").headers["WWW-Authenticate"]
    for path in PATHS:
        assert harness.request(path).status == 401
        for wrong in [
            encode_basic_auth(""),
            encode_basic_auth("sés"),
            encode_basic_auth("sés:ame 77"),
            "Basic é",
            "Basic",
        ]:
            assert harness.request(path, Authorization=wrong).status == 401
        assert harness.request(path, Authorization=encode_basic_auth("sés:ame 7"), Host="pi.example.org").status in (
            200,
            503,
        )


@pytest.mark.parametrize(
    ("web", "message"),
    [
        ('listen = "0.0.0.0:8750"', "set web.password_file"),
        ('listen = "[::]:8750"', "set web.password_file"),
        ('listen = "192.0.2.1:8750"', "set web.password_file"),
        ('listen = "0.0.0.0:8750"\npassword_file = "empty"', "the password is empty"),
        ('password_file = "absent"', "absent: No such file"),
        ("listen = 8750", "web.listen: must be an IP address and a port"),
        ('listen = ":8750"', "web.listen: must be"),
        ('listen = "127.0.0.1:87500"', "web.listen: must be"),
        ('plans = [{image = "absent.png", extent = [0, 0, 1, 1]}]', "absent.png: No such file"),
        ('plans = [{image = "plan.pdf", extent = [0, 0, 1, 1]}]', "must be a PNG"),
        ('plans = [{image = "plan.png", extent = [0, 0, 0, 1]}]', "a width and a height"),
    ],
)
def test_invalid_settings_are_rejected_before_start(tmp_path, web, message):
    (tmp_path / "empty").write_text("\n")
    with pytest.raises(SiteError, match=message):
        WebService(load_site(ideal_site.write_site(tmp_path, web_toml=web)))


def test_disabled_service_opens_no_port(start_web):
    harness = start_web(web_toml="enabled = false")
    harness.run_tick({101: (3, 2)})
    assert harness.service.url is None


def test_routes_are_read_only_and_serve_only_registered_files(start_web, tmp_path):
    (tmp_path / "Plan.SVG").write_text("<svg/>")
    harness = start_web(web_toml=ANY_PORT + 'plans = [{image = "Plan.SVG", extent = [0, 0, 12, 8]}]')
    assert {harness.request(path, method).status for path in PATHS for method in ("POST", "PUT", "DELETE")} == {405}
    assert {harness.request(path).status for path in ("/../page.py", "/plans/1", "/plans/../site.toml")} == {404}
    plan = harness.request("/plans/0")
    assert (plan.headers["Content-Type"], plan.read()) == ("image/svg+xml", b"<svg/>")
    assert plan.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert str(tmp_path) not in str(harness.subscribe()("site"))


def test_malformed_request_logs_no_traceback(start_web, capfd, caplog):
    harness = start_web()
    with socket.create_connection(("127.0.0.1", urlsplit(harness.service.url).port)) as client:
        client.sendall(b"GET / HTTP/1.1\r\nno header\r\n\r\n")
        assert b" 400 " in client.recv(100)
    assert harness.request("/").status == 200
    assert "Traceback" not in "".join(capfd.readouterr()) + caplog.text
