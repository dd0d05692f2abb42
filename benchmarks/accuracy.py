"""Accuracy on measured RSSI beside the peers, on the same input and with default settings, as Markdown tables.

motefix gets the anchors' positions and the readings, never a target's position. A case's ratio is its mean error over
that of the best peer on that case, and a suite's ratio is the geometric mean. docs/accuracy.md describes DIRECTORY.
"""

import argparse
import re
from collections import defaultdict
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from measured.emitter_suites import score_recorded_emitters, score_summed_emitters
from measured.tag_suites import score_stationary_tags, score_walks

MIN_SAMPLE_COUNT = 90
"""A small site takes further seeds until it has given this many errors."""

SITE_LABELS = {
    "patwari-office44": "Office",
    "iotlab-grenoble": "Grenoble",
    "iotlab-strasbourg": "Strasbourg",
    "iotlab-paris": "Paris",
    "ulb-tmote18": "Library",
    "utah-basement10": "Basement",
    "ble-tetam-static": "BLE room",
    "ble-tetam-tracks": "BLE room",
    "powder-july": "Campus",
    "stonybrook-outdoor": "Outdoor",
}
STATIONARY_CASES = [
    {"site": "patwari-office44", "anchors": 12},
    {"site": "patwari-office44", "anchors": 24},
    {"site": "patwari-office44", "anchors": 16, "scattered": True},
    {"site": "iotlab-grenoble", "anchors": 40, "one_channel": True},
    {"site": "iotlab-grenoble", "anchors": 40},
    {"site": "iotlab-grenoble", "anchors": 40, "scattered": True},
    {"site": "iotlab-strasbourg", "anchors": 14, "one_channel": True},
    {"site": "iotlab-strasbourg", "anchors": 14},
    {"site": "iotlab-paris", "anchors": 16},
    {"site": "ulb-tmote18", "anchors": 9},
    {"site": "utah-basement10", "anchors": 6},
]
SURVEY_CASES = [
    *({"site": "ble-tetam-static", "points": point_count} for point_count in (20, 90)),
    *({"site": "powder-july", "points": point_count} for point_count in (40, 500)),
]
WALK_CASES = [{"site": "ble-tetam-tracks", "survey": "ble-tetam-static", "points": each} for each in (0, 15, 80)]
EMITTER_CASES = [
    {"site": "iotlab-grenoble", "anchors": 60},
    {"site": "patwari-office44", "anchors": 28},
    {"site": "iotlab-strasbourg", "anchors": 20},
]
SUITES = {
    "tags": (score_stationary_tags, STATIONARY_CASES),
    "network": (partial(score_stationary_tags, cooperative=True), STATIONARY_CASES),
    "live": (partial(score_stationary_tags, live=True), STATIONARY_CASES),
    "receivers": (partial(score_stationary_tags, live=True, anchors_send=False), STATIONARY_CASES),
    "surveyed": (score_stationary_tags, SURVEY_CASES),
    "tracks": (score_walks, WALK_CASES),
    "smoothed": (partial(score_walks, smooth=True), WALK_CASES),
    "emitters": (score_summed_emitters, EMITTER_CASES),
    "transmitters": (score_recorded_emitters, [{"site": "stonybrook-outdoor", "cutoff": 10}]),
}
FORMATS = {
    "Mean error (m)": ".2f",
    "Peer's (m)": ".2f",
    "Ratio": ".2f",
    "Inside": ".0%",
    "Radius / p95": ".2f",
    "Count right": ".0%",
}


def pool_seeds(score, seeds):
    """Concatenate the results of `score` for each of `seeds`, and for more until there are MIN_SAMPLE_COUNT."""
    pooled = defaultdict(list)
    for index, seed in enumerate(chain(seeds, count(1000 * (1 + seeds[0])))):
        if index >= len(seeds) and len(pooled["motefix"]) >= MIN_SAMPLE_COUNT:
            break
        for name, values in score(seed).items():
            pooled[name] += list(values)
    return {name: np.array(values) for name, values in pooled.items()}


def summarize_case(case, results):
    """Return one table row: motefix's mean error, the best peer's, and the quality of the radius or the count."""
    errors, radius95, count_right = (results.pop(name, None) for name in ("motefix", "radius95", "count_right"))
    best_peer = min(results, key=lambda name: results[name].mean())
    row = {
        "Case": format_case(case),
        "Mean error (m)": errors.mean(),
        "Best peer": best_peer,
        "Peer's (m)": results[best_peer].mean(),
        "Ratio": errors.mean() / results[best_peer].mean(),
    }
    if radius95 is not None:
        row |= {"Inside": np.mean(errors <= radius95), "Radius / p95": radius95.mean() / np.quantile(errors, 0.95)}
    if count_right is not None:
        row["Count right"] = count_right.mean()
    return row


def format_case(case):
    parts = [SITE_LABELS[case["site"]]]
    if "anchors" in case:
        parts.append(f"{case['anchors']} {'scattered ' if case.get('scattered') else ''}anchors")
    if "points" in case:
        parts.append(f"{case['points']} survey points" if case["points"] else "no survey")
    if case.get("one_channel"):
        parts.append("one channel")
    return ", ".join(parts)


def format_table(rows):
    """Format the rows, and a last one with their means, as Markdown."""
    total = {"Case": "**All**", "Ratio": np.exp(np.mean(np.log([row["Ratio"] for row in rows])))}
    for name in rows[0].keys() & {"Inside", "Radius / p95", "Count right"}:
        total[name] = np.mean([row[name] for row in rows])
    names = list(rows[0])
    cells = [
        [format(row[name], FORMATS.get(name, "")) if name in row else "" for name in names] for row in (*rows, total)
    ]
    alignment = ["right" if name in FORMATS else "left" for name in names]
    return tabulate(cells, names, "pipe", disable_numparse=True, colalign=alignment)


def replace_table(page_path, suite, table):
    """Write `table` to a Markdown page, in place of the one that follows the comment `<!-- suite -->`."""
    pattern, text = rf"(<!-- {suite} -->\n\n)(?:\|.*\n)*", page_path.read_text()
    if not re.search(pattern, text):
        raise SystemExit(f"{page_path} has no comment <!-- {suite} -->")
    page_path.write_text(re.sub(pattern, lambda match: f"{match[1]}{table}\n", text))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="has a subdirectory for each measured site")
    parser.add_argument(
        "suites", nargs="*", choices=SUITES, metavar="SUITE", help=f"of {', '.join(SUITES)}; default all"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for the choice of anchors and surveys")
    parser.add_argument("--solver", help="instead of the default")
    parser.add_argument("--page", type=Path, help="also replace the tables in this file, such as docs/accuracy.md")
    arguments = parser.parse_args()
    for suite in arguments.suites or SUITES:
        score, cases = SUITES[suite]
        available = [case for case in cases if (arguments.directory / case["site"] / "links.csv").exists()]
        if not available:
            parser.error(f"{arguments.directory} has none of the sites of {suite}, such as {cases[0]['site']}")
        rows = []
        for case in tqdm(available, desc=suite, leave=False, disable=None):
            results = pool_seeds(partial(score, arguments.directory, case, solver=arguments.solver), arguments.seeds)
            rows.append(summarize_case(case, results))
        absent = "" if available == cases else f" (without {len(cases) - len(available)} cases whose data is absent)"
        print(f"{suite}{absent}\n\n{format_table(rows)}\n", flush=True)
        if arguments.page:
            replace_table(arguments.page, suite, format_table(rows))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
