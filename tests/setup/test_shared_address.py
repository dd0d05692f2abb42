"""The editor as `--listen 0.0.0.0` serves it to a phone. The socket itself is bound to loopback."""

import io
import socket
import urllib.request
from ipaddress import ip_address

import pytest
import segno
from playwright.sync_api import expect

from motefix.setup.routes import create_app, format_shared_url
from motefix.setup.session import SetupSession
from motefix.setup.sources import ReadingSource
from motefix.web.server import HttpServer
from support import ideal_site
from support.browser import PHONE


@pytest.mark.parametrize(
    ("local_address", "expected_host"),
    [
        ("192.0.2.7", "192.0.2.7"),
        ("::ffff:192.0.2.7", "192.0.2.7"),
        ("2001:db8::7", "[2001:db8::7]"),
        ("127.0.1.1", "pi.local"),
        ("::1", "pi.local"),
    ],
)
def test_shared_url_names_the_interface_or_else_the_machine(monkeypatch, local_address, expected_host):
    monkeypatch.setattr(socket, "gethostname", lambda: "pi.example")
    assert format_shared_url(local_address, 8751) == f"http://{expected_host}:8751/"


def test_editor_on_loopback_offers_no_qr_code(start_editor, tmp_path):
    editor = start_editor(ideal_site.write_site(tmp_path))
    assert (editor.get_state()["shared_url"], editor.request("api/qr-code").status) == (None, 404)


def test_qr_code_leads_a_phone_to_the_survey_from_which_it_can_write(
    tmp_path, register_cleanup, tab, open_tab, monkeypatch
):
    monkeypatch.setattr(socket, "gethostname", lambda: "pi")
    session = SetupSession(ideal_site.write_site(tmp_path), ReadingSource(None, tmp_path))
    app = create_app(session, "token", ip_address("0.0.0.0"))
    server = register_cleanup(HttpServer(app, ip_address("127.0.0.1"), 0))
    phone_url = server.url.replace("127.0.0.1", "pi.local") + "token/#survey"

    tab.goto(f"{server.url}token/#survey")
    expect(tab.get_by_alt_text(f"QR code of {phone_url.removesuffix('#survey')}")).not_to_have_js_property(
        "naturalWidth", 0
    )
    expected_image = io.BytesIO()
    segno.make(phone_url).save(expected_image, kind="png", scale=5)
    with urllib.request.urlopen(f"{server.url}token/api/qr-code") as response:
        assert response.read() == expected_image.getvalue()

    phone = open_tab(**PHONE)
    phone.goto(phone_url)
    assert not phone.evaluate("isSecureContext")  # so the browser withholds some APIs and the Sec-Fetch headers
    expect(phone.get_by_role("link", name="Survey")).to_have_attribute("aria-current", "page")
    phone.get_by_role("link", name="Site").tap()
    phone.get_by_label("Site name").fill("ward")
    phone.keyboard.press("Enter")
    phone.get_by_role("button", name="Save", exact=True).tap()
    expect(phone.get_by_role("status")).to_contain_text("Saved ")
    assert 'name = "ward"' in (tmp_path / "site.toml").read_text()
