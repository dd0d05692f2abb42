import subprocess

import pytest

from motefix.errors import SiteError
from motefix.outputs.mqtt import MqttOutput
from motefix.site.mqtt import Mqtt
from motefix.transport.mqtt import MqttConnection, probe_broker
from support.harness import wait_until


def test_tls_verifies_the_broker_and_presents_a_client_certificate(broker, tmp_path, register_cleanup):
    def create_certificate(name, host):
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={host}"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subprocess.run(["openssl", "req", "-x509", *key, *subject, *files], check=True, capture_output=True)
        return {"cert_file": tmp_path / f"{name}.pem", "key_file": tmp_path / f"{name}.key"}

    server, client = create_certificate("server", "IP:127.0.0.1"), create_certificate("client", "DNS:gateway")
    broker.close()
    broker.start(
        f"certfile {server['cert_file']}\nkeyfile {server['key_file']}\ncafile {client['cert_file']}\n"
        "require_certificate true\nuse_identity_as_username true"
    )
    url, trust = f"mqtts://127.0.0.1:{broker.port}", {"ca_file": server["cert_file"]}
    assert probe_broker(Mqtt(url=url, **trust, **client)) is None
    assert "certificate verify failed" in probe_broker(Mqtt(url=url, **client))
    assert "not valid for 'localhost'" in probe_broker(
        Mqtt(url=url.replace("127.0.0.1", "localhost"), **trust, **client)
    )
    assert probe_broker(Mqtt(url=url, **trust))

    ca_path = server["cert_file"].copy(tmp_path / "ca.pem")
    config = Mqtt(url=url, ca_file=ca_path, **client)
    output = register_cleanup(MqttOutput("lab", config))
    output.start()
    assert output.connection.wait_for_first_attempt() is None
    assert output.reconfigure(MqttOutput("lab", config)) is output
    client["cert_file"].copy(ca_path)  # the broker's authority is no longer trusted
    output = output.reconfigure(register_cleanup(MqttOutput("lab", config)))
    assert "certificate verify failed" in output.connection.wait_for_first_attempt()


def test_session_takeover_is_diagnosed(register_cleanup, broker):
    connections = [register_cleanup(MqttConnection(Mqtt(url=broker.url), "motefix-lab")) for _ in range(2)]
    for connection in connections:
        connection.start()
    wait_until(lambda: any("--gateway" in (connection.problem or "") for connection in connections))


def test_password_that_does_not_fit_a_packet_is_a_site_error(tmp_path):
    (tmp_path / "password").write_text("x" * 70_000)
    with pytest.raises(SiteError, match="longer than 65,535 bytes"):
        MqttConnection(Mqtt(username="lab", password_file=tmp_path / "password"))
