"""A connection to the MQTT broker, with automatic reconnection and a diagnosis of each failure."""

import errno
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import structlog
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from motefix.clock import SYSTEM_CLOCK, Clock
from motefix.errors import SiteError
from motefix.site.mqtt import Mqtt
from motefix.site.secrets import read_secret

KEEPALIVE_S = 10
MAX_RECONNECT_DELAY_S = 4
RESPONSE_TIMEOUT_S = 6.0
MAX_STRING_BYTES = 65_535
"""Of a string in an MQTT packet."""
SHORT_SESSION_S = MAX_RECONNECT_DELAY_S + 1
TAKEOVER_SESSION_COUNT = 3
"""Consecutive short sessions that indicate a session takeover: another client connects with the same client id."""
CERTIFICATE_ADVICE = "docs/operations.md, under TLS, has a recipe for certificates that pass Python's strict checks"

log = structlog.get_logger()


class MqttConnection:
    """A paho client that does no network I/O before `start`.

    With a `status_topic`, it retains `online` there while connected, and `offline` on closing and as its last will.
    """

    def __init__(
        self, config: Mqtt, client_id: str = "", status_topic: str | None = None, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.client = Client(CallbackAPIVersion.VERSION2, client_id)
        self.session_count = 0
        """Successful connections so far. A change means that the broker may have lost its retained messages."""
        self.problem: str | None = "not connected yet"
        self.certificates: list[bytes] = []
        """The trusted and the client certificates as loaded. paho cannot replace them on an existing client."""
        self._config, self._status_topic, self._clock = config, status_topic, clock
        self._subscriptions: frozenset[str] = frozenset()
        self._first_attempt_finished = threading.Event()
        self._is_closing = False
        self._has_attempt_result = False
        """The current attempt has been accepted or rejected."""
        self._connected_at = 0.0
        self._short_session_count = 0
        self.load_password()
        if config.url_parts.scheme == "mqtts":
            self._load_certificates()
        if status_topic:
            self.client.will_set(status_topic, "offline", qos=1, retain=True)
        self.client.reconnect_delay_set(1, MAX_RECONNECT_DELAY_S)
        self.client.on_socket_open = lambda _client, _user, broker_socket: self._handle_socket_open(broker_socket)
        self.client.on_connect = lambda _client, _user, _flags, reason, _properties: self._handle_connack(reason)
        self.client.on_connect_fail = lambda *_: self._report_failure(_describe_connection_error(sys.exception()))
        self.client.on_disconnect = lambda _client, _user, _flags, reason, _properties: self._handle_disconnect(reason)

    @property
    def is_connected(self) -> bool:
        return self.problem is None

    def load_password(self) -> None:
        """Read the password file, for use from the next connection on. Raises SiteError."""
        config, url = self._config, self._config.url_parts
        if username := config.username or unquote(url.username or ""):
            password = read_secret(config.password_file, "mqtt-password") or unquote(url.password or "")
            if max(len(username.encode()), len(password.encode())) > MAX_STRING_BYTES:
                raise SiteError(f"mqtt: the username or password is longer than {MAX_STRING_BYTES:,} bytes")
            self.client.username_pw_set(username, password or None)

    def start(self) -> None:
        self.client.connect_async(*self._config.address, KEEPALIVE_S)
        self.client.loop_start()

    def wait_for_first_attempt(self) -> str | None:
        """Block until the first connection attempt ends. Return None on success, or else the cause of the failure."""
        if not self._first_attempt_finished.wait(RESPONSE_TIMEOUT_S):
            self._report_failure(f"no response within {RESPONSE_TIMEOUT_S:g} s")
        return self.problem

    def subscribe(self, topic_filter: str, callback: Callable[[MQTTMessage], None]) -> None:
        """Subscribe now and after each reconnection. `callback` runs in the network thread."""
        self.client.message_callback_add(topic_filter, lambda _client, _user, message: callback(message))
        self._subscriptions |= {topic_filter}
        self.client.subscribe(topic_filter)

    def unsubscribe(self, topic_filter: str) -> None:
        self._subscriptions -= {topic_filter}
        self.client.unsubscribe(topic_filter)

    def close(self) -> None:
        """Publish `offline`, disconnect and stop the network thread, waiting at most 3 s."""
        self._is_closing = True
        if self.is_connected and self._status_topic:  # the broker sends no will after a clean disconnect
            with suppress(RuntimeError):
                self.client.publish(self._status_topic, "offline", qos=1, retain=True).wait_for_publish(2)
        self.client.disconnect()
        # loop_stop joins the network thread, which can block for the duration of a connection attempt.
        stop_thread = threading.Thread(target=self.client.loop_stop, daemon=True)
        stop_thread.start()
        stop_thread.join(1 if self.is_connected else 0)

    def _load_certificates(self) -> None:
        """Give the client a TLS context with the certificate authority and the client certificate."""
        config = self._config
        paths = [config.ca_file]
        try:
            context = ssl.create_default_context(cafile=config.ca_file)
            self.certificates = context.get_ca_certs(binary_form=True)
            if config.cert_file:
                paths = [config.cert_file, config.key_file]
                context.load_cert_chain(config.cert_file, config.key_file, password="")
                self.certificates.append(config.cert_file.read_bytes())
        except OSError as error:
            raise SiteError(f"{' or '.join(str(path) for path in paths if path)}: {error.strerror}") from None
        self.client.tls_set_context(context)

    def _handle_socket_open(self, broker_socket: Any) -> None:
        """Begin an attempt. TCP_NODELAY keeps a tick's fixes from waiting up to 40 ms for the first one's ACK."""
        self._has_attempt_result = False
        with suppress(OSError):
            broker_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _handle_connack(self, reason: ReasonCode) -> None:
        """Report a rejection, or else publish `online` and restore the subscriptions."""
        self._has_attempt_result = True
        if reason.is_failure:
            is_about_account = reason in ("Not authorized", "Bad user name or password")
            advice = "check the username and password" if is_about_account else "see the broker's log"
            self._report_failure(f"refused: {str(reason).lower()}; {advice}")
            return
        if self._status_topic:
            self.client.publish(self._status_topic, "online", qos=1, retain=True)
        for topic_filter in self._subscriptions:
            self.client.subscribe(topic_filter)
        self.session_count += 1
        self.problem = None
        self._first_attempt_finished.set()
        self._connected_at = self._clock.monotonic()
        if self._short_session_count < TAKEOVER_SESSION_COUNT:
            host, port = self._config.address
            log.info("connected to the broker", host=host, port=port)

    def _handle_disconnect(self, reason: ReasonCode) -> None:
        """Report the disconnection, diagnosing a session takeover after repeated short sessions."""
        if self.is_connected:
            was_short = self._clock.monotonic() - self._connected_at < SHORT_SESSION_S
            self._short_session_count = self._short_session_count + 1 if was_short else 0
            cause = "the connection was lost"
            if self._short_session_count >= TAKEOVER_SESSION_COUNT:
                cause += "; is another motefix solving this site? A second Pi needs --gateway"
            self._report_failure(cause)
        elif not self._has_attempt_result and reason == "Keep alive timeout":
            self._report_failure("it accepts the connection but does not respond; is this an MQTT port?")
        elif not self._has_attempt_result:
            self._report_failure("it closed the connection; does it require TLS, or a client certificate?")

    def _report_failure(self, cause: str) -> None:
        host, port = self._config.address
        self.problem = f"broker {host}:{port}: {cause}"
        self._first_attempt_finished.set()
        if self._status_topic and not self._is_closing:
            log.warning(self.problem)


def probe_broker(config: Mqtt) -> str | None:
    """Connect once. Return None if the broker accepts the connection, or else the cause of the failure."""
    connection = MqttConnection(config)
    connection.start()
    problem = connection.wait_for_first_attempt()
    connection.close()
    return problem


def _describe_connection_error(error: BaseException | None) -> str:
    """Return the cause of a failed TCP or TLS connection, and the remedy."""
    match error:
        case ssl.SSLCertVerificationError():
            return f"certificate verify failed: {error.verify_message.rstrip('.')}; {CERTIFICATE_ADVICE}"
        case ssl.SSLError() | ConnectionResetError():
            return f"the TLS handshake failed ({error.strerror}); is TLS enabled on this port?"
        case socket.gaierror():
            return "the host name does not resolve; check mqtt.url and the network"
        case ConnectionRefusedError():
            return (
                "Connection refused; start the broker (sudo systemctl start mosquitto), or correct mqtt.url. "
                "By default mosquitto accepts only clients on its own machine: see docs/operations.md"
            )
        case TimeoutError():
            return "no response; check that the host is up, and that no firewall blocks the port"
        case OSError(errno=errno.ENETUNREACH | errno.EHOSTUNREACH):
            return f"{error.strerror}; check that the host is up, and this machine's network"
    return str(error)
