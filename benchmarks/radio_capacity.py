"""How many tags one sink carries: the motes' own logic on a simulated radio, through the daemon's engine. Simulated.

Every tag walks, in a building with walls, shadowing and multipath fading. The last line of output is a JSON object:

located_share        of the tag-seconds, those in which reports of at least 6 anchors arrive
located_within_3s    of each tag's windows of 3 s, those that contain such a second
never_over_3s_share  of the tags, those for which every window does
error_ratio          the mean position error over that of the same site with 10 tags
"""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import timing  # noqa: F401 (puts tests/ on the path)

from motefix.simulator.scenario import Scenario
from motefix_protocol.compact_report import CompactReport
from motefix_protocol.control import SUPERFRAME_S, LoadReport
from motefix_protocol.fields import Role
from support.firmware_network import BASE_STATION, compile_simulator
from support.firmware_site import MIN_ANCHORS_TO_LOCATE, simulate_site

REFERENCE_TAG_COUNT = 10
REFERENCE_DURATION_FACTOR = 4
"""Few tags visit few places, so the reference runs longer."""
LAYOUTS = {"compact": (30, 18, None), "deep": (80, 12, (0, 6))}
"""Width and depth in metres, and the position of the sink: in the centre, or at one end."""


def summarize_delivery(run, readings):
    """Return the statistics of one run that need no positions."""
    anchor_counts = run.count_anchors(readings)
    is_located = anchor_counts >= MIN_ANCHORS_TO_LOCATE
    is_located_in_window = np.lib.stride_tricks.sliding_window_view(is_located, 3, axis=0).any(axis=-1)
    reports = run.firmware.get_messages(run.sink, CompactReport, run.start_s)
    loads = run.firmware.get_messages(run.sink, LoadReport, run.start_s)
    hop_counts = Counter(report.header.hop_count for report in reports)
    return {
        "located_share": round(is_located.mean(), 3),
        "located_within_3s": round(is_located_in_window.mean(), 3),
        "never_over_3s_share": round(is_located_in_window.all(axis=0).mean(), 3),
        "links_per_tag": round(anchor_counts.mean(), 1),
        "tag_interval_s": max((load.tag_superframes * SUPERFRAME_S for load in loads), default=None),
        "share_of_reports_by_hops": {
            hops: round(count / len(reports), 2) for hops, count in sorted(hop_counts.items())
        },
        "tag_radio_on_share": round(run.tag_radio_share, 4),
    }


@click.command(context_settings={"show_default": True})
@click.option("--anchors", type=click.IntRange(1, 200), default=30)
@click.option("--tags", type=click.IntRange(1, 800), default=150)
@click.option("--layout", type=click.Choice(list(LAYOUTS)), default="compact", help="`deep` is three or more hops.")
@click.option("--base-station", is_flag=True, help="The sink is a stock BaseStation.")
@click.option("--scattered-ids", is_flag=True, help="Addresses are random instead of consecutive.")
@click.option("--warm-up", type=click.IntRange(10), default=40, help="Seconds from power-on to the measurement.")
@click.option("--seconds", type=click.IntRange(5), default=60, help="Of measurement.")
@click.option("--seed", type=click.IntRange(0), default=1)
def main(anchors, tags, layout, base_station, scattered_ids, warm_up, seconds, seed):
    """Simulate the site with TAGS and with 10 tags, and print the result."""
    width, depth, sink_xy = LAYOUTS[layout]
    options = {"sink_xy": sink_xy, "sink_role": BASE_STATION if base_station else Role.SINK}
    with TemporaryDirectory() as directory:
        executable = compile_simulator(Path(directory), ["-O2"])

        def evaluate_site(tag_count, duration_s):
            scenario = Scenario(width, depth, anchors=anchors, tags=tag_count, walking=1, seed=seed)
            run = simulate_site(executable, scenario, warm_up, duration_s, scatter_addresses=scattered_ids, **options)
            readings, _ = run.decode_readings()
            return summarize_delivery(run, readings), run.compute_errors(readings, Path(directory)).mean()

        summary, error_m = evaluate_site(tags, seconds)
        _, reference_error_m = evaluate_site(REFERENCE_TAG_COUNT, REFERENCE_DURATION_FACTOR * seconds)
    errors = {"error_m": error_m, "reference_error_m": reference_error_m, "error_ratio": error_m / reference_error_m}
    errors = {key: round(value, 3) for key, value in errors.items()}
    print(json.dumps({"simulated": True, "anchors": anchors, "tags": tags, "layout": layout} | summary | errors))


if __name__ == "__main__":
    main()
