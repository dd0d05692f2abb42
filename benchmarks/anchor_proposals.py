"""The setup editor's proposed anchor positions on measured sites, and the fixes that follow from accepting them all.

Of up to 20 evenly spread anchors, four are placed and the rest proposed. Up to 60 other nodes are the tags.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate
from timing import get_data_directory

import motefix
from motefix.readings import Readings
from motefix.setup.analysis import analyze_layout
from motefix.site.loader import load_site
from support.radio_sites import load_measured_site

SITE_NAMES = "patwari-office44", "iotlab-strasbourg", "iotlab-paris", "iotlab-grenoble", "ulb-tmote18"
PLACED_COUNT, MAX_ANCHORS, MAX_TAGS = 4, 20, 60


def write_site(directory, area, anchor_rows):
    """Write a site whose anchors are rows of id, x, y, z and radius95, and return its path."""
    (directory / "anchors.csv").write_text(
        "id,x,y,z,radius95\n" + "".join(",".join(map(str, row)) + "\n" for row in anchor_rows)
    )
    settings = f"bounds = {list(area.bounds)}\ntag_height = {area.tag_height}"
    (directory / "site.toml").write_text(f'[site]\nname = "site"\nanchors = "anchors.csv"\n{settings}\n')
    return directory / "site.toml"


def score_positions(true_xyz, ids, x, y, radius95):
    """Return the mean error in metres, and the fraction of errors inside the radius."""
    errors = np.hypot(*(true_xyz[np.array(ids, int), :2] - np.column_stack([x, y])).T)
    return errors.mean(), np.mean(errors <= radius95)


def measure_site(measured, directory, rng):
    """Return the analysis' CPU seconds and the scores of the proposals, then of the tags with each set of anchors.

    The last value is the calibration's expected error with all proposals accepted.
    """
    anchor_count = min(MAX_ANCHORS, len(measured.xyz) * 2 // 3)
    site = measured.choose_anchors(anchor_count, rng)
    links = site.links[np.maximum(site.links.tx, site.links.rx) < anchor_count + MAX_TAGS]
    links = links[np.minimum(links.tx, links.rx) < anchor_count]
    ids = [str(index) for index in range(len(site.xyz))]
    readings = Readings(ids, np.zeros(len(links)), links.tx, links.rx, links.rssi_dbm, links.channel, links.count)
    true_rows = [(index, *site.xyz[index], "") for index in range(anchor_count)]

    draft_site = load_site(write_site(directory, site.area, true_rows[:PLACED_COUNT]))
    start_time = time.process_time()
    proposals = analyze_layout(draft_site, [readings], set(ids[PLACED_COUNT:anchor_count]), [0]).proposals
    scores = [time.process_time() - start_time]
    scores += score_positions(site.xyz, *zip(*((p.id, p.x, p.y, p.radius95) for p in proposals), strict=True))

    accepted_rows = true_rows[:PLACED_COUNT] + [(p.id, p.x, p.y, "", p.radius95) for p in proposals]
    columns = {"tx": links.tx, "rx": links.rx, "rssi_dbm": links.rssi_dbm, "channel": links.channel}
    for rows in (true_rows, accepted_rows):
        fixes = motefix.locate_tags(columns, write_site(directory, site.area, rows))
        scores += score_positions(site.xyz, fixes["id"], fixes["x"], fixes["y"], fixes["radius95"])
    return [*scores, motefix.calibrate_site(columns, directory / "site.toml").expected_error]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, table = range(parser.parse_args().seeds), []
    with tempfile.TemporaryDirectory() as directory:
        for name in SITE_NAMES:
            measured = load_measured_site(get_data_directory() / name)
            scores = [measure_site(measured, Path(directory), np.random.default_rng(seed)) for seed in seeds]
            table.append([name, *np.mean(scores, axis=0)])
    headers = "site", "CPU s", "proposals, m", "inside", "tags, true anchors", "inside", "tags, all accepted", "inside"
    print(tabulate(table, [*headers, "expected"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
