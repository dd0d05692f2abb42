"""Synthetic scenarios: log-distance path loss, with 3 dB of shadowing for each link and 2 dB of noise for each packet.

Nodes are dictionaries from id to (x, y) or (x, y, floor), or to a function of time that returns one of those.
"""

from typing import NamedTuple

import numpy as np

from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.messages import Fix
from motefix.offline.batch import aggregate_readings, fit_aggregated_links, locate_stationary_tags
from motefix.offline.replay import Replay
from motefix.readings import NO_CHANNEL, Readings
from motefix.site.loader import load_site

SENSITIVITY_DBM = -94
FLOOR_HEIGHT_M, FLOOR_LOSS_DB = 3.0, 14.0
SETTLING_S = 10


class Score(NamedTuple):
    """Of the fixes after SETTLING_S. A fix is covered if it has the truth within `radius95`, or `outside_bounds`."""

    mean_m: float
    max_m: float
    covered: float
    flagged: float
    radius_m: float


def create_grid(columns=4, rows=3, spacing_m=6.0, origin=(0, 0), first_id=1):
    positions = [(origin[0] + spacing_m * x, origin[1] + spacing_m * y) for y in range(rows) for x in range(columns)]
    return number_nodes(positions, first_id)


def scatter_tags(rng, count, width, depth, origin=(0, 0), first_id=2000):
    return number_nodes(origin + rng.uniform(0, (width, depth), (count, 2)), first_id)


def number_nodes(positions, first_id=1):
    return {str(first_id + index): tuple(position) for index, position in enumerate(positions)}


def get_positions(nodes, t):
    """Return the x, y and floor of each of `nodes` at time `t`, as (node_count, 3)."""
    return np.array([(*(node(t) if callable(node) else node), 0)[:3] for node in nodes.values()], float)


def generate_readings(rng, anchors, tags, duration_s=30, anchor_links=True, exponent=2.6):
    """Return the anchors' readings. Tags transmit twice a second and, with `anchor_links`, anchors every 2 s."""
    nodes, anchor_count, parts = anchors | tags, len(anchors), []
    shadowing_db = np.tril(rng.normal(0, 3, (len(nodes), anchor_count)), -1)
    shadowing_db[:anchor_count] += shadowing_db[:anchor_count].T
    for step in range(int(2 * duration_s)):
        t = (step + 0.5) / 2
        senders = np.arange(0 if anchor_links and step % 4 == 0 else anchor_count, len(nodes))
        positions = get_positions(nodes, t)
        offset = positions[senders, None] - positions[:anchor_count]
        distance_m = np.maximum(np.linalg.norm(offset * (1, 1, FLOOR_HEIGHT_M), axis=2), 0.7)
        rssi_dbm = -42 - 10 * exponent * np.log10(distance_m) - FLOOR_LOSS_DB * abs(offset[..., 2])
        rssi_dbm += shadowing_db[senders] + rng.normal(0, 2, rssi_dbm.shape)
        row, rx = np.nonzero((rssi_dbm > SENSITIVITY_DBM) & (senders[:, None] != np.arange(anchor_count)))
        parts.append((np.full(len(rx), t), senders[row], rx, rssi_dbm[row, rx].round()))
    t, tx, rx, rssi_dbm = map(np.concatenate, zip(*parts, strict=True))
    return Readings(list(nodes), t, tx, rx, rssi_dbm, np.full(len(t), NO_CHANNEL), np.ones(len(t)))


def format_zone(name, x0, y0, x1, y1):
    return f'[[zones]]\nname = "{name}"\npolygon = [[{x0}, {y0}], [{x1}, {y0}], [{x1}, {y1}], [{x0}, {y1}]]\n'


def create_config(directory, anchors, extra_toml=""):
    """Write a site file with default settings, and return its engine configuration."""
    positions = zip(anchors, get_positions(anchors, 0).tolist(), strict=True)
    rows = "".join(f"{node_id},{x},{y},{floor:.0f}\n" for node_id, (x, y, floor) in positions)
    (directory / "anchors.csv").write_text(f"id,x,y,floor\n{rows}")
    (directory / "site.toml").write_text(f'[site]\nname = "s"\nanchors = "anchors.csv"\n{extra_toml}')
    return load_site(directory / "site.toml").engine_config


def run_replay(config, readings):
    """Return the messages of `motefix replay`."""
    return [*tick.messages for tick in Replay(config).run([readings])]


def run_locate(config, readings):
    """Return the messages of `motefix locate`."""
    aggregated = aggregate_readings(config, [readings])
    solver = build_calibrated_solver(config, fit_aggregated_links(config, aggregated))
    return locate_stationary_tags(config, solver, aggregated)


def select_fixes(messages, tags, since=SETTLING_S):
    """Return the fixes of `tags` from the time `since`. Each tag must have one."""
    fixes = [fix for fix in messages if isinstance(fix, Fix) and fix.id in tags and fix.t >= since]
    assert {fix.id for fix in fixes} == set(tags)
    return fixes


def score_fixes(messages, tags, since=SETTLING_S):
    fixes = select_fixes(messages, tags, since)
    truth = np.array([get_positions({fix.id: tags[fix.id]}, fix.t)[0, :2] for fix in fixes])
    errors = np.linalg.norm(truth - [(fix.x, fix.y) for fix in fixes], axis=1)
    radii, flagged = (
        np.array([fix.radius95 for fix in fixes]),
        np.array(["outside_bounds" in fix.flags for fix in fixes]),
    )
    return Score(errors.mean(), errors.max(), np.mean(flagged | (errors <= radii)), flagged.mean(), radii.mean())
