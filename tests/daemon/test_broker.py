import json
import signal
import subprocess

from motefix.site.mqtt import Mqtt
from motefix.transport.mqtt import probe_broker
from support.harness import Subscriber, fetch_retained, wait_until

POSITION_TOPIC = "motefix/lab/tags/101/position"
SECRET = "hunter2-correct-horse"


def test_absent_then_restarted_broker_receives_the_current_state(lab, broker):
    broker.close()
    daemon = lab.start_daemon()
    wait_until(lambda: daemon.get_printed("fix"))
    for _ in range(2):
        latest_fix_time = daemon.get_printed("fix")[-1]["t"]
        broker.start()
        wait_until(lambda: {POSITION_TOPIC, "motefix/lab/anchors/8"} <= fetch_retained(broker.port).keys())
        topics = fetch_retained(broker.port)
        assert topics["motefix/lab/status"] == b"online"
        assert json.loads(topics[POSITION_TOPIC])["t"] >= latest_fix_time
        broker.close()
    assert daemon.log.count("Connection refused") == 1
    assert daemon.stop() == 0


def test_rejected_password_stops_no_fix_and_is_never_printed(lab, broker, register_cleanup):
    passwords = lab.directory / "passwords"

    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "lab", SECRET], check=True)
    broker.close()
    broker.start(f"password_file {passwords}")
    (lab.directory / "mqtt-password").write_text(SECRET + "?")
    lab.write_site(mqtt_toml=f'url = "{broker.url}"\nusername = "lab"')
    daemon = lab.start_daemon(env={"CREDENTIALS_DIRECTORY": str(lab.directory)})
    wait_until(lambda: daemon.get_printed("fix") and "check the username and password" in daemon.log)
    (lab.directory / "mqtt-password").write_text(SECRET + "\r\n")
    daemon.send_signal(signal.SIGHUP)
    subscriber = register_cleanup(
        Subscriber(broker.port, configure_client=lambda client: client.username_pw_set("lab", SECRET))
    )
    wait_until(lambda: subscriber.get_latest(POSITION_TOPIC) and subscriber.get_latest("health"))
    assert SECRET not in daemon.log + repr(subscriber.received) + repr(daemon.get_printed("health"))
    assert probe_broker(Mqtt(url=broker.url.replace("//", f"//lab:{SECRET}@"))) is None
