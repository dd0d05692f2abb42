"""Stability and latency of zones, and accuracy of floors, on simulated sites with default settings."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from motefix.engine.fitting import fit_calibration
from motefix.messages import Fix, ZoneEvent
from motefix.offline.batch import aggregate_readings
from motefix.offline.replay import Replay
from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.site.loader import load_site

CALIBRATION_S = 60
SETTLING_S = 20


def replay_network(network, duration_s, prepare_second=lambda second: None, locate_toml=""):
    """Calibrate on CALIBRATION_S of the anchors' beacons, then yield the messages of the next `duration_s`."""
    with tempfile.TemporaryDirectory() as directory:
        config = load_site(write_site(network, Path(directory), extra_toml=f"[locate]\n{locate_toml}")).engine_config
    network.on[network.tag_indices] = False
    calibration = fit_calibration(config, aggregate_readings(config, [network.run(CALIBRATION_S)]).reference_links)
    network.on[:] = True

    def generate_readings():
        for second in range(duration_s):
            prepare_second(second)
            yield network.run(1)

    for tick in Replay(config, calibration).run(generate_readings()):
        yield from tick.messages


def sample_crossings(network, rng):
    """Yield for each tag a point on an inner wall, at least 1 m from other walls, and a unit normal of that wall."""
    for _ in network.tag_indices:
        axis = rng.integers(2)
        walls, cross_walls = network.building.walls[axis], network.building.walls[1 - axis]
        room = rng.integers(len(cross_walls) - 1)
        point, normal = np.zeros((2, 2))
        point[axis] = rng.choice(walls[1:-1])
        point[1 - axis] = rng.uniform(cross_walls[room] + 1, cross_walls[room + 1] - 1)
        normal[axis] = rng.choice([-1, 1])
        yield point, normal


def find_room_name(network, xy):
    return network.building.format_room_name(*network.building.find_rooms(np.array([[*xy, 1.0]]))[0])


def measure_stability(seed, duration_s, **scenario):
    """Return for each stationary tag, 1 m inside a room, its count of zone changes and whether its last is correct."""
    network = Network(Scenario(walking=0, seed=seed, **scenario))
    positions = [point + normal for point, normal in sample_crossings(network, np.random.default_rng(seed))]
    for tag, xy in enumerate(positions):
        network.move(tag, *xy)
    change_counts, zones = Counter(), {}
    for fix in (message for message in replay_network(network, duration_s) if isinstance(message, Fix)):
        change_counts[fix.id] += zones.get(fix.id, fix.zone) != fix.zone
        zones[fix.id] = fix.zone
    tags = zip(network.truth().ids, positions, strict=True)
    return [(change_counts[tag_id], zones[tag_id] == find_room_name(network, xy)) for tag_id, xy in tags]


def measure_latency(seed, **scenario):
    """Return the seconds from crossing to `enter` event, for tags that walk 6 m across a wall at 1 m/s."""
    network = Network(Scenario(walking=0, seed=seed, **scenario))
    crossings = list(sample_crossings(network, np.random.default_rng(seed)))

    def move_tags(second):
        if second in (0, SETTLING_S):
            for tag, (point, normal) in enumerate(crossings):
                network.move(tag, *point + normal * (3 if second else -3), seconds=6 if second else 0)

    rooms = [find_room_name(network, point + normal) for point, normal in crossings]
    destinations = dict(zip(network.truth().ids, rooms, strict=True))
    latencies_s, crossing_time = dict.fromkeys(destinations, np.inf), CALIBRATION_S + SETTLING_S + 3
    for event in replay_network(network, SETTLING_S + 30, move_tags):
        if isinstance(event, ZoneEvent) and event.zone == destinations[event.id]:
            latencies_s[event.id] = event.t - crossing_time if event.event == "enter" else np.inf
    return list(latencies_s.values())


def check_floors(seed, duration_s, **scenario):
    """Return whether each fix on two floors has the correct one. Half of the tags walk, and may change floors."""
    network, truth = Network(Scenario(floors=2, seed=seed, **scenario)), {}

    def record_truth(_):
        tags = network.truth()
        truth.update(((network.t, tag_id), floor) for tag_id, floor in zip(tags.ids, tags.floor, strict=True))

    fixes = [message for message in replay_network(network, duration_s, record_truth) if isinstance(message, Fix)]
    return [fix.floor == truth[fix.t, fix.id] for fix in fixes if (fix.t, fix.id) in truth]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--anchors", type=int, default=20, help="on each floor of 30 x 18 m")
    parser.add_argument("--channels", type=int, nargs="+", default=[26])
    args = parser.parse_args()
    site, seeds = {"anchors": args.anchors, "channels": tuple(args.channels)}, range(args.seed, args.seed + 4)

    changes, correct = np.transpose(measure_stability(args.seed, 3600, tags=40, **site))
    print(f"Stationary, 1 m inside a room, {len(changes)} tags for an hour: {changes.mean():.2f} zone changes a tag,")
    print(f"  at most {changes.max()}; {correct.mean():.0%} of the tags end in the correct room")
    latency = np.concatenate([measure_latency(seed, tags=50, **site) for seed in seeds])
    print(
        f"{len(latency)} crossings: median latency {np.median(latency):.0f} s, {np.mean(latency <= 5):.1%} within 5 s,"
    )
    print(f"  {np.mean(np.isinf(latency)):.1%} end in another room")
    correct = np.concatenate(
        [check_floors(seed, 120, tags=40, **site | {"anchors": 2 * args.anchors}) for seed in seeds]
    )
    print(f"Two floors: {correct.mean():.2%} of {len(correct):,} fixes have the correct one")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
