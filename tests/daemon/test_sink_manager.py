"""Overflow of the receive queue and faults in forwarded batches, as the decoder and the drop counters see them."""

import msgspec
import pytest

from motefix.daemon.sink_manager import SinkManager
from motefix.site.loader import read_site_file
from motefix.transport.forwarding import MAX_BATCH_DELAY_S, ForwardedBatch
from motefix.transport.mqtt import MqttConnection
from motefix.transport.receive_queue import MAX_BYTES_PER_SINK
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.tinyos_apps import build_rssi_demo_packet
from support import ideal_site
from support.harness import wait_until

SINKS_TOML = "".join(f'[[sinks]]\nurl = "sink-{node}"\nnode = "{node}"\ngateway = "attic"\n' for node in (1, 2))


class ManualClock:
    now = 0.0

    def monotonic(self):
        return self.now


def encode_frame(sender):
    return encode_mote_frame(build_rssi_demo_packet(sender, -60).encode())


def take_senders(sinks):
    sinks.receive_data(0.0)
    readings = sinks.decoder.take_readings()
    return [int(readings.ids[index]) for index in readings.tx]


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def connection(register_cleanup, tmp_path, broker):
    site_path = ideal_site.write_site(tmp_path, f'{SINKS_TOML}[mqtt]\nurl = "{broker.url}"')
    connection = register_cleanup(MqttConnection(read_site_file(site_path).mqtt))
    connection.start()
    assert connection.wait_for_first_attempt() is None
    return connection


@pytest.fixture
def sinks(register_cleanup, tmp_path, connection, clock):
    return register_cleanup(SinkManager(read_site_file(tmp_path / "site.toml"), connection, 30.0, clock))


@pytest.fixture
def deliver_batch(connection, sinks, clock):
    """Return a function that sends a batch through the broker, and waits until the manager has handled it."""
    markers = []
    connection.subscribe("marker", markers.append)

    def deliver(sequence, sent_at, received_at, data):
        clock.now = received_at
        batch = ForwardedBatch(1, 7, sequence, sent_at, [("sink-1", data)], {"sink-1": None})
        connection.client.publish("motefix/lab/gateways/attic/batches", msgspec.msgpack.encode(batch))
        connection.client.publish("marker")
        wait_until(lambda: markers and markers.pop())

    return deliver


def test_queue_overflow_drops_and_counts_the_excess_of_one_sink_only(sinks):
    split_frame = encode_frame(102)
    sinks.receive_queue.put(0, bytes(MAX_BYTES_PER_SINK) + encode_frame(101) + split_frame[:8])
    sinks.receive_queue.put(0, encode_frame(103))
    sinks.receive_queue.put(1, encode_frame(104))
    assert take_senders(sinks) == [101, 104]
    assert sinks.drop_counts["bytes with the daemon behind"] == len(encode_frame(103))

    sinks.receive_queue.put(0, split_frame[8:] + encode_frame(105))
    assert take_senders(sinks) == [105]


def test_late_batch_is_dropped_and_counted(sinks, deliver_batch):
    deliver_batch(1, sent_at=500, received_at=0, data=encode_frame(101))
    deliver_batch(2, sent_at=501, received_at=1 + MAX_BATCH_DELAY_S - 0.1, data=encode_frame(102))
    deliver_batch(3, sent_at=502, received_at=2 + MAX_BATCH_DELAY_S + 0.1, data=encode_frame(103))
    deliver_batch(4, sent_at=506, received_at=6, data=encode_frame(104))
    assert take_senders(sinks) == [101, 102, 104]
    assert sinks.drop_counts["late forwarded batches"] == 1


def test_slow_forwarder_clock_does_not_make_batches_late(sinks, deliver_batch):
    for hour in range(5):
        deliver_batch(hour + 1, sent_at=3598 * hour, received_at=3600 * hour, data=encode_frame(101 + hour))
    assert take_senders(sinks) == [101, 102, 103, 104, 105]


def test_missing_batches_are_counted_and_discard_the_partial_frame(sinks, deliver_batch):
    split_frame = encode_frame(102)
    deliver_batch(1, sent_at=0, received_at=0, data=encode_frame(101) + split_frame[:8])
    deliver_batch(4, sent_at=1, received_at=1, data=split_frame[8:] + encode_frame(103))
    assert take_senders(sinks) == [101, 103]
    assert sinks.drop_counts["missing forwarded batches"] == 2
