"""Real components for tests and benchmarks: mosquitto, a subscriber, pseudo-terminals and motefix as a process."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from paho.mqtt.client import CallbackAPIVersion, Client

MOTEFIX_COMMAND = [sys.executable, "-m", "motefix"]
TIMEOUT_S = 90


def wait_until(condition, timeout_s=TIMEOUT_S):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.05)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_motefix(*arguments, expected_status=0, **options):
    """Run a motefix command, and assert its exit status and the absence of a traceback."""
    result = subprocess.run([*MOTEFIX_COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == expected_status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def parse_messages(message_type, text):
    """Return the messages of one type among the JSON lines of `text`."""
    return [message for message in map(json.loads, text.splitlines()) if message["type"] == message_type]


class Mosquitto:
    """A broker on loopback without persistence, so a restart discards the retained messages."""

    def __init__(self, directory: Path):
        self.port, self.process, self._config = find_free_port(), None, directory / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, settings="allow_anonymous true"):
        self._config.write_text(f"user root\nmax_queued_messages 0\nlistener {self.port} 127.0.0.1\n{settings}\n")
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.process = subprocess.Popen([program, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)
        return self

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, "mosquitto exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class ReceivedMessage(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    receive_time: float


class Subscriber:
    """An MQTT client that records every message that matches `topic`."""

    def __init__(self, port, topic="#", configure_client=None):
        self.received, subscribed = [], threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2)
        if configure_client:
            configure_client(self.client)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _client, _user, message: self.received.append(
            ReceivedMessage(message.topic, message.payload, message.retain, time.time())
        )
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert subscribed.wait(TIMEOUT_S)

    def get_payloads(self, topic_suffix):
        return [message.payload for message in list(self.received) if message.topic.endswith(topic_suffix)]

    def get_messages(self, topic_suffix):
        return [json.loads(payload) for payload in self.get_payloads(topic_suffix) if payload]

    def get_latest(self, topic_suffix):
        """Return the last JSON message on the topic, or an empty dictionary."""
        return ([{}, *self.get_messages(topic_suffix)])[-1]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


def fetch_retained(port):
    """Return the broker's retained payloads by topic."""
    subscriber = Subscriber(port)
    subscriber.client.publish("end-of-retained", "x")
    wait_until(lambda: subscriber.get_payloads("end-of-retained"))
    subscriber.close()
    return {message.topic: message.payload for message in subscriber.received if message.retain}


class PseudoTerminal:
    """A sink's serial port: a pseudo-terminal behind a symbolic link, as under /dev/serial/by-id."""

    def __init__(self, path: Path):
        self.path, self._descriptors, self._lock = path, None, threading.Lock()

    def connect(self):
        mote, host = os.openpty()
        tty.setraw(host)
        os.set_blocking(mote, False)
        self.path.symlink_to(os.ttyname(host))
        self._descriptors = mote, host
        return self

    def write(self, data):
        with self._lock, suppress(BlockingIOError):
            if self._descriptors:
                os.write(self._descriptors[0], data)

    def read(self):
        with self._lock, suppress(BlockingIOError):
            if self._descriptors:
                return os.read(self._descriptors[0], 4096)
        return b""

    def close(self):
        with self._lock:
            self.path.unlink(missing_ok=True)
            for descriptor in self._descriptors or ():
                os.close(descriptor)
            self._descriptors = None


class Process:
    """A command that runs until it is stopped. Its output goes to files."""

    def __init__(self, directory: Path, *arguments, command=MOTEFIX_COMMAND, env=None):
        stem = f"process-{time.monotonic_ns()}"
        self._stdout_path, self._stderr_path = directory / f"{stem}.out", directory / f"{stem}.err"
        with self._stdout_path.open("w") as out, self._stderr_path.open("w") as err:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)], stdout=out, stderr=err, env=os.environ | (env or {})
            )

    @property
    def log(self):
        return self._stderr_path.read_text()

    @property
    def output(self):
        return self._stdout_path.read_text()

    def get_printed(self, message_type):
        return parse_messages(message_type, self.output.rpartition("\n")[0])

    def send_signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        self.send_signal(signal.SIGTERM)
        return self.process.wait(TIMEOUT_S)

    def close(self):
        self.process.kill()
        self.process.wait()
