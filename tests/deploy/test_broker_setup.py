"""Run the broker recipes of docs/operations.md against mosquitto."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from motefix.site.mqtt import Mqtt
from motefix.transport.mqtt import probe_broker
from support.harness import Mosquitto, Subscriber, wait_until

MANUAL = Path(__file__).parents[2] / "docs/operations.md"


def read_code_blocks(language, directory):
    """Return the section's code blocks, with `directory` as /etc/mosquitto and the current user as the broker's."""
    section = MANUAL.read_text().partition("\n## The broker\n")[2].partition("\n## ")[0]
    text = section.replace("/etc/mosquitto", str(directory))
    text = text.replace("chown mosquitto:", f"chown {os.geteuid()}")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def start_broker(register_cleanup, tmp_path):
    def start(tls=False, edit_script=lambda script: script):
        (tmp_path / "certs").mkdir()
        for script in read_code_blocks("sh", tmp_path):
            subprocess.run(["sh", "-ec", edit_script(script)], check=True, capture_output=True)
        accounts, certificates = read_code_blocks("ini", tmp_path)
        settings = "max_queued_messages 1000\n" + accounts + (certificates if tls else "")  # the default queue limit
        return register_cleanup(Mosquitto(tmp_path)).start(re.sub(r"listener \d+\n", "", settings))

    return start


def test_the_accounts_authorize_positions_and_discovery_but_no_anonymous_client(register_cleanup, start_broker):
    broker = start_broker()
    assert "not authorized" in probe_broker(Mqtt(url=broker.url))
    daemon = register_cleanup(
        Subscriber(broker.port, configure_client=lambda client: client.username_pw_set("motefix", "first-password"))
    )
    home_assistant = register_cleanup(
        Subscriber(
            broker.port, configure_client=lambda client: client.username_pw_set("homeassistant", "second-password")
        )
    )
    topics = ["motefix/lab/tags/7/position", "homeassistant/device/lab/config"]
    for topic in ["elsewhere", *topics]:
        daemon.client.publish(topic, "{}")
    wait_until(lambda: home_assistant.get_payloads("config"))
    assert [message.topic for message in home_assistant.received] == topics
    home_assistant.client.publish("homeassistant/status", "online")
    wait_until(lambda: daemon.get_payloads("homeassistant/status"))


def connect_with_tls(broker, directory):
    url = f"mqtts://motefix:first-password@127.0.0.1:{broker.port}"
    return probe_broker(Mqtt(url=url, ca_file=directory / "certs/ca.crt"))


def test_the_certificates_pass_strict_verification(start_broker, tmp_path):
    assert connect_with_tls(start_broker(tls=True), tmp_path) is None


def test_an_authority_without_key_usage_is_rejected_with_a_reference_to_the_recipe(start_broker, tmp_path):
    broker = start_broker(tls=True, edit_script=lambda script: re.sub(r"-addext 'keyUsage=[^']*'", "", script))
    problem = connect_with_tls(broker, tmp_path)
    assert "CA cert does not include key usage extension" in problem
    assert "docs/operations.md" in problem
