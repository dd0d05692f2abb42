import json
import signal

import pytest

from motefix.messages import Fix, Occupancy, TagStatus, ZoneEvent
from motefix.outputs import event_queue
from motefix.outputs.mqtt import MqttOutput
from motefix.presence_state import SavedTag
from motefix.site.mqtt import Mqtt
from support.clock import OffsetClock
from support.harness import Subscriber, fetch_retained, find_free_port, wait_until

POSITION_TOPIC = "motefix/lab/tags/101/position"


def build_fix(t, x=0.0, tag="101", zones=(), **fields):
    zone = zones[0] if zones else None
    return Fix(tag, t, x, 0.0, 1.0, (1, 0, 1), 0, 8, "radiomap", "site", [], zone=zone, zones=zones, **fields)


def poll_until(output, condition):
    return wait_until(lambda: output.poll() or condition())


@pytest.fixture
def connect_output(register_cleanup, broker):
    def connect(site="lab", **settings):
        output = register_cleanup(MqttOutput(site, Mqtt(url=broker.url, **settings)))
        output.start()
        poll_until(output, lambda: output.connection.is_connected)
        return output

    return connect


def test_events_queued_while_disconnected_arrive_in_order_up_to_the_limit(register_cleanup, broker, monkeypatch):
    monkeypatch.setattr(event_queue, "MAX_QUEUED_EVENTS", 2_500)
    output = register_cleanup(MqttOutput("lab", Mqtt(url=broker.url)))
    for t in range(3_000):
        output.publish([ZoneEvent("101", t, "west", "enter"), build_fix(t)])
    subscriber = register_cleanup(Subscriber(broker.port))
    output.start()
    poll_until(output, lambda: len(subscriber.get_payloads("events")) >= 2_500)
    assert [event["t"] for event in subscriber.get_messages("events")] == list(range(500, 3_000))
    assert [position["t"] for position in subscriber.get_messages(POSITION_TOPIC)] == [2_999]
    assert output.outbox.event_queue.dropped_count == 500


def test_stalled_broker_causes_no_backlog_and_receives_the_latest_position(broker, connect_output):
    output = connect_output()
    broker.process.send_signal(signal.SIGSTOP)
    for t in range(3_000):
        output.publish([build_fix(t, tag=str(tag), name="x" * 2_000) for tag in range(101, 111)])
    assert len(output.connection.client._out_packet) < 30
    broker.process.send_signal(signal.SIGCONT)
    poll_until(output, lambda: json.loads(fetch_retained(broker.port).get(POSITION_TOPIC, "{}")).get("t") == 2_999)


def test_ids_and_names_add_no_topic_levels_or_wildcards(subscriber, connect_output):
    output = connect_output("a/#")
    output.publish([build_fix(1, tag=tag) for tag in ("+/#\0", "a/b", "a%2Fb")])
    poll_until(output, lambda: len(subscriber.get_payloads("position")) == 3)
    assert {message.topic for message in subscriber.received if message.topic.endswith("position")} == {
        f"motefix/a%2F%23/tags/{level}/position" for level in ("%2B%2F%23%00", "a%2Fb", "a%252Fb")
    }


def test_removed_tags_leave_no_retained_topic(broker, connect_output):
    output = connect_output(home_assistant=True)
    output.publish([build_fix(1), TagStatus("101", 1, "located", "")])
    poll_until(output, lambda: POSITION_TOPIC in fetch_retained(broker.port))
    output.remove_tags(["101"])
    poll_until(output, lambda: set(fetch_retained(broker.port)) == {"motefix/lab/status"})


def test_dead_band_rate_limit_and_heartbeat(subscriber, connect_output):
    output = connect_output(dead_band=1, min_interval=3, heartbeat=10)
    x_by_time = {0: 0, 1: 0.5, 2: 2, 3: 2, 7: 2.5, 13: 2.5}
    zone_changes = build_fix(14, 2.5, zones=("desk",)), build_fix(15, 2.5, zones=("desk", "east"))
    for message in [*(build_fix(t, x) for t, x in x_by_time.items()), *zone_changes]:
        output.publish([message])
        poll_until(output, lambda: not output.connection.client.want_write())
        output.poll()
    poll_until(output, lambda: subscriber.get_latest(POSITION_TOPIC).get("t") == 15)
    assert [position["t"] for position in subscriber.get_messages(POSITION_TOPIC)] == [0, 3, 13, 14, 15]


def test_home_assistant_discovery_repeats_after_its_restart_and_state_is_throttled(subscriber, connect_output):
    output = connect_output(home_assistant=True)
    output.restore_tags([], {"a b": "Trolley"})
    for t in range(100):
        output.publish([build_fix(t, t % 5, tag="a b", zones=("west",))])
    topic = "homeassistant/device_tracker/motefix_lab/a_20b/config"
    config = poll_until(output, lambda: subscriber.get_latest(topic))
    assert poll_until(output, lambda: subscriber.get_payloads(config["state_topic"])) == [b"west"]
    attributes = poll_until(output, lambda: subscriber.get_messages(config["json_attributes_topic"]))
    assert (config["device"]["name"], [each["place"] for each in attributes]) == ("Trolley", ["west"])

    subscriber.client.publish("homeassistant/status", "online")
    poll_until(output, lambda: len(subscriber.get_messages(topic)) == 2)
    output.publish([TagStatus("a b", 200, "lost", "not heard", battery_v=1.9, battery_low=True)])
    poll_until(output, lambda: subscriber.get_payloads(config["state_topic"])[-1] == b"not_home")
    expected = {"presence": False, "room": None, "moving": None, "battery_v": 1.9, "battery_low": True}
    poll_until(output, lambda: subscriber.get_latest("tags/a%20b/sensors") == expected)


def test_a_later_run_withdraws_the_zones_and_entities_that_are_gone(register_cleanup, broker, connect_output):
    earlier = connect_output(home_assistant=True)
    earlier.publish([build_fix(1), build_fix(1, tag="102"), Occupancy("attic", 1, 0, []), Occupancy("ward", 1, 0, [])])
    poll_until(
        earlier, lambda: "homeassistant/sensor/motefix_lab/attic__occupancy/config" in fetch_retained(broker.port)
    )
    earlier.close()

    clock = OffsetClock()
    later = register_cleanup(MqttOutput("lab", Mqtt(url=broker.url, home_assistant=True), clock=clock))
    later.restore_tags([SavedTag("101")], {})
    later.start()
    later.publish([Occupancy("ward", 2, 0, [])])

    def has_only_current_topics():
        clock.advance(0.5)
        topics = fetch_retained(broker.port).keys() - {"motefix/lab/tags/102/status"}
        return not any("102" in topic or "attic" in topic for topic in topics) and topics

    topics = poll_until(later, has_only_current_topics)
    assert {POSITION_TOPIC, "motefix/lab/zones/ward"} <= topics
    assert sum(topic.startswith("homeassistant/") for topic in topics) == 7


def test_reload_to_another_broker_keeps_queued_events(register_cleanup, broker, subscriber):
    old = register_cleanup(MqttOutput("lab", Mqtt(url=f"mqtt://127.0.0.1:{find_free_port()}")))
    old.publish([build_fix(1), ZoneEvent("101", 1, "west", "enter")])
    new = register_cleanup(old.reconfigure(MqttOutput("lab", Mqtt(url=broker.url))))
    poll_until(new, lambda: subscriber.get_latest("events") and subscriber.get_latest(POSITION_TOPIC))


def test_renaming_the_site_clears_the_old_positions(register_cleanup, broker, connect_output):
    old = connect_output()
    old.publish([build_fix(1)])
    poll_until(old, lambda: POSITION_TOPIC in fetch_retained(broker.port))
    register_cleanup(old.reconfigure(MqttOutput("attic", Mqtt(url=broker.url))))
    wait_until(lambda: POSITION_TOPIC not in fetch_retained(broker.port))
