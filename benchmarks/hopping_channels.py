"""The mean position error of stationary tags on measured sites, for several sets of channels to hop over."""

import click
import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from timing import get_data_directory

from support.radio_sites import load_measured_site

ANCHOR_COUNTS = {"iotlab-strasbourg": 14, "iotlab-paris": 16, "iotlab-grenoble": 40}
CHANNEL_SETS = {
    "26": [26],
    "15, 20, 25, 26": [15, 20, 25, 26],
    "19 to 26": range(19, 27),
    "12 to 26, even": range(12, 27, 2),
    "11 to 26": range(11, 27),
}


def measure_error(site, channels):
    """Calibrate and locate with only the links on `channels`, and return the mean error in metres."""
    _, errors_m = site.select_links(np.isin(site.links.channel, channels)).locate_tags()
    return np.nanmean(errors_m)


@click.command()
@click.option("--trials", type=click.IntRange(1), default=12, help="Random choices of anchors on each site.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(trials, seed):
    """Print a row for each set of channels. All sets are scored on the same choices of anchors."""
    rng, columns = np.random.default_rng(seed), {"Channels": list(CHANNEL_SETS)}
    for name, anchor_count in ANCHOR_COUNTS.items():
        site = load_measured_site(get_data_directory() / name)
        layouts = [site.choose_anchors(anchor_count, rng) for _ in range(trials)]
        columns[name] = [
            np.mean([measure_error(layout, channels) for layout in layouts]) for channels in CHANNEL_SETS.values()
        ]
    print(tabulate(columns, "keys", "github", floatfmt=".2f"))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
