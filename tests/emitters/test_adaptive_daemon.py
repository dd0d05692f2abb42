import numpy as np

from motefix.demo.terminals import PseudoTerminalSinks
from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.simulator.sinks import Sinks
from motefix.storage.recording import StartRecord, read_records
from support.harness import Process, find_free_port, parse_messages, run_motefix, wait_until

COVERING_SET_SIZE = 14


class SpyNetwork(Network):
    """Records which anchors received a request for energy samples."""

    def __init__(self, scenario):
        super().__init__(scenario)
        self.requested_anchors = set()

    def sample_energy(self, anchors, channel=None):
        self.requested_anchors.update(anchors.tolist())
        return super().sample_energy(anchors, channel)


def write_adaptive_site(network, directory, register_cleanup, broker, appended_toml=""):
    """Return the sink's terminals, not yet started, and the path of a site file with adaptive sensing."""
    terminals = register_cleanup(PseudoTerminalSinks(Sinks(network)))
    extra_toml = f"""
        [[sinks]]
        url = "{terminals.device_paths[0]}"
        [mqtt]
        url = "{broker.url}"
        [web]
        listen = "127.0.0.1:{find_free_port()}"
        [emitters]
        adaptive = true
        {appended_toml}
    """
    return terminals, write_site(network, directory, extra_toml=extra_toml)


def test_daemon_locates_two_emitters_without_sampling_every_anchor(
    tmp_path, register_cleanup, broker, subscriber, state_directory
):
    network = SpyNetwork(Scenario(anchors=40, tags=0, emitters=2, seed=1))
    network.run(10)  # the emitters are on before the daemon starts
    terminals, site_path = write_adaptive_site(network, tmp_path, register_cleanup, broker)
    daemon = register_cleanup(Process(tmp_path, "run", "--site", site_path, "--print"))
    terminals.start()

    def are_emitters_located():
        message = subscriber.get_latest("/emitters")
        if message.get("count") != 2:
            return False
        xy = np.array([(emitter["x"], emitter["y"]) for emitter in message["emitters"]])
        return np.linalg.norm(xy - network.get_emitter_truth().xyz[:, None, :2], axis=2).min(axis=1).max() < 3

    wait_until(are_emitters_located)
    wait_until(lambda: len({event["id"] for event in subscriber.get_messages("/emitters/events")}) >= 2)
    assert daemon.stop() == 0
    assert COVERING_SET_SIZE <= len(network.requested_anchors) < 35

    (recording,) = state_directory.rglob("*.mfx")
    published = daemon.get_printed("emitters")
    replayed = parse_messages("emitters", run_motefix("replay", recording, "--site", site_path).stdout)
    assert published
    assert replayed[: len(published)] == published


def test_noise_floors_survive_a_restart_and_the_new_run_replays_identically(
    tmp_path, register_cleanup, broker, state_directory
):
    network = Network(Scenario(tags=0, emitters=1, seed=1))
    network.on[-1] = False
    network.run(10)
    quick_ticks = "every = 0.2\n[locate]\ninterval = 0.2"
    terminals, site_path = write_adaptive_site(network, tmp_path, register_cleanup, broker, quick_ticks)
    first = register_cleanup(Process(tmp_path, "run", "--site", site_path, "--print"))
    terminals.start()
    wait_until(lambda: len(first.get_printed("emitters")) >= 30)
    assert first.stop() == 0
    quiet_samples = [network.sample_energy(network.anchor_indices).rssi_dbm for _ in range(50)]
    true_floors = dict(zip(network.get_anchor_truth().ids, np.mean(quiet_samples, axis=0), strict=True))

    network.on[-1] = True
    second = register_cleanup(Process(tmp_path, "run", "--site", site_path, "--print"))
    wait_until(lambda: sum(message["count"] for message in second.get_printed("emitters")) >= 2)
    assert second.stop() == 0

    recording = max(state_directory.rglob("*.mfx"))
    with recording.open("rb") as stream:
        (start,) = (record for record in read_records(stream, "") if isinstance(record, StartRecord))
    (saved,) = start.noise_floors
    assert len(saved.floors) >= 4
    assert all(abs(floor_dbm - true_floors[anchor_id]) < 1 for anchor_id, (floor_dbm, *_) in saved.floors.items())
    published = second.get_printed("emitters")
    replayed = parse_messages("emitters", run_motefix("replay", recording, "--site", site_path).stdout)
    assert replayed[: len(published)] == published
