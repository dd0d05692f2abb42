"""Suites with identified tags. Each returns every method's horizontal errors, and motefix's radii under "radius95"."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import motefix
from measured import peers
from measured.sites import MAX_TARGETS, load_measured_site

LIVE_DURATION_S = 64
CAUSALITY_CHECK_S = 40


class StationaryTrial(NamedTuple):
    """motefix's input for some stationary tags, with their true positions and the peers' fixes."""

    solve: Callable
    readings: pd.DataFrame
    site: motefix.Site
    tag_ids: list[str]
    true_xy: np.ndarray
    bounds: list[float]
    peer_fixes: dict[str, np.ndarray]

    def score(self, solver=None):
        table = self.solve(self.readings, self.site, solver=solver)
        xy, radius95 = extract_last_fixes(table, self.tag_ids, self.bounds)
        return {"radius95": radius95} | compute_errors(self.peer_fixes | {"motefix": xy}, self.true_xy)


def score_stationary_tags(directory, case, seed, solver, **options):
    return create_trial(directory, case, seed, **options).score(solver)


def create_trial(directory, case, seed, **options):
    create = create_survey_trial if "points" in case else create_anchor_trial
    return create(directory, case, seed, **options)


def create_anchor_trial(directory, case, seed, *, cooperative=False, live=False, anchors_send=True):
    """Some nodes are anchors and the others tags.

    `cooperative` keeps the links between tags. `live` tracks from a cold start and scores each tag's last fix.
    Without `anchors_send` there are no reference links, as with stock RssiDemo sinks.
    """
    site = load_measured_site(directory / case["site"])
    if case.get("one_channel"):
        site = site.select_links(site.links.channel == site.links.channel.max())
    choose_anchors = site.choose_random_anchors if case.get("scattered") else site.choose_spread_anchors
    anchors = choose_anchors(case["anchors"], seed)
    targets = site.choose_targets(anchors, seed)
    anchor_xyz, truth, bounds = site.get_positions(anchors), site.get_positions(targets), site.bounds
    height = float(np.median(truth[:, 2]))
    if not anchors_send:
        site = site.select_links(~site.links.tx.isin(anchors))

    anchor_rssi, rssi = site.compute_reciprocal_rssi(anchors, anchors), site.compute_reciprocal_rssi(targets, anchors)
    plain, with_gains = (peers.PathLossModel(anchor_xyz, anchor_xyz, anchor_rssi, each) for each in (False, True))
    ranges = with_gains.estimate_ranges(rssi)
    fixes = {
        "centroid": peers.locate_by_centroid(anchor_xyz, plain.estimate_ranges(rssi)),
        "centroid with gains": peers.locate_by_centroid(anchor_xyz, ranges),
        "Nelder-Mead": peers.locate_by_nelder_mead(anchor_xyz, ranges, bounds, height),
    }
    if anchors_send:
        cells = peers.build_grid(bounds, height, 10_000)
        fixes["LiReCoFuL"] = peers.locate_by_lirecoful(anchor_xyz, anchor_rssi, rssi, cells)
    readings = site.select_readings(anchors + targets)
    if cooperative:
        target_ranges = plain.estimate_ranges(site.compute_reciprocal_rssi(targets, targets))
        start_xy = fixes["centroid"]
        fixes["cooperative"] = peers.locate_cooperatively(anchor_xyz, ranges, target_ranges, start_xy, bounds, height)
    else:
        readings = readings[readings.tx.isin(anchors) | readings.rx.isin(anchors)]

    readings, tag_ids = anonymize_tags(readings.sample(frac=1, random_state=seed), targets)
    readings = (generate_beacon_traffic(readings) if live else readings).sort_values("t", kind="stable")
    solve = motefix.track_tags if live else motefix.locate_tags
    motefix_site = site.build_motefix_site(anchors, height)
    return StationaryTrial(solve, readings, motefix_site, tag_ids, truth[:, :2], bounds, fixes)


def create_survey_trial(directory, case, seed):
    """Stationary tags among fixed receivers, after a survey of some of the other measured positions."""
    site = load_measured_site(directory / case["site"])
    anchors = site.list_nodes(is_anchor=True)
    others = list(site.nodes.loc[site.list_nodes(is_anchor=False)].sample(frac=1, random_state=seed).index)
    survey, targets = others[: case["points"]], others[case["points"] :][:MAX_TARGETS]
    anchor_xyz, survey_xyz, truth = map(site.get_positions, (anchors, survey, targets))
    fingerprints, rssi = site.compute_reciprocal_rssi(survey, anchors), site.compute_reciprocal_rssi(targets, anchors)
    height = float(np.median(truth[:, 2]))
    ranges = peers.PathLossModel(survey_xyz, anchor_xyz, fingerprints, fit_gains=True).estimate_ranges(rssi)
    filled_fingerprints = np.nan_to_num(fingerprints, nan=np.nanmean(fingerprints))
    cells = peers.build_grid(site.bounds, height, 5_000)
    fixes = {
        "centroid": peers.locate_by_centroid(anchor_xyz, ranges),
        "fingerprints": peers.locate_by_fingerprints(survey_xyz, filled_fingerprints, rssi),
        "Gaussian process": peers.locate_by_gaussian_process(anchor_xyz, survey_xyz, fingerprints, rssi, cells),
    }
    readings, tag_ids = anonymize_tags(site.select_readings(anchors + survey + targets).drop(columns="t"), targets)
    motefix_site = site.build_motefix_site(anchors, height, survey)
    return StationaryTrial(motefix.locate_tags, readings, motefix_site, tag_ids, truth[:, :2], site.bounds, fixes)


def score_walks(directory, case, seed, solver, *, smooth=False):
    """Walking tags, after a survey of a few positions or of none. Each second scores the latest fix so far.

    With `smooth`, every method may use later readings too.
    """
    site, surveyed = load_measured_site(directory / case["site"]), load_measured_site(directory / case["survey"])
    anchors, walks = site.list_nodes(is_anchor=True), pd.read_csv(directory / case["site"] / "truth.csv")
    survey = surveyed.nodes.loc[surveyed.list_nodes(is_anchor=False)].sample(case["points"], random_state=seed).index
    motefix_site, calibration = surveyed.build_motefix_site(anchors, float(walks.z.median()), survey), None
    if len(survey):
        calibration = motefix.calibrate_site(surveyed.links[surveyed.links.tx.isin(survey)], motefix_site)
    tags = list(walks.id.unique())
    readings, tag_ids = anonymize_tags(site.links, tags)

    def track(rows):
        return pd.DataFrame(
            motefix.track_tags(rows, motefix_site, calibration=calibration, solver=solver, smooth=smooth)
        )

    tracks = track(readings)
    if not smooth:
        end = np.floor(readings.t.min()) + CAUSALITY_CHECK_S
        check_causality(tracks, track(readings[readings.t <= end]), end)

    anchor_xyz, survey_xyz = site.get_positions(anchors), surveyed.get_positions(survey)
    fingerprints = surveyed.compute_mean_rssi(survey, anchors)
    model = peers.PathLossModel(survey_xyz, anchor_xyz, fingerprints, fit_gains=True)
    locators = {"centroid": lambda rssi: peers.locate_by_centroid(anchor_xyz, model.estimate_ranges(rssi))}
    if len(survey):
        locators["fingerprints"] = lambda rssi: peers.locate_by_fingerprints(survey_xyz, fingerprints, rssi)
    results = defaultdict(list)
    for tag, tag_id in zip(tags, tag_ids, strict=True):
        walk, track_rows = walks[walks.id == tag], tracks[tracks.id == tag_id]
        times = np.arange(np.ceil(walk.t.min()) + 2, walk.t.max())
        truth = np.column_stack([np.interp(times, walk.t, walk.x), np.interp(times, walk.t, walk.y)])
        fixes = track_with_peers(locators, site.links[site.links.tx == tag], anchors, times, smooth)
        latest_rows = np.searchsorted(track_rows.t, times, side="right") - 1
        latest_fixes = track_rows.reset_index().reindex(latest_rows)
        fixes["motefix"], radius95 = fill_missing_fixes(latest_fixes, surveyed.bounds)
        for name, values in ({"radius95": radius95} | compute_errors(fixes, truth)).items():
            results[name] += list(values)
    return results


def track_with_peers(locators, readings, anchors, times, smooth):
    """Apply each locator to windows of 2 s and 4 s, and to windows of 1 s whose fixes are then averaged."""
    fixes = {}
    for window_s in (1, 2, 4):
        windows = (readings[(readings.t > t - window_s) & (readings.t <= t)] for t in times)
        rssi = np.array([window.groupby("rx").rssi_dbm.mean().reindex(anchors) for window in windows])
        for name, locate in locators.items():
            if window_s > 1:
                fixes[f"{name} over {window_s} s"] = locate(rssi)
            else:
                xy = pd.DataFrame(locate(rssi))
                window = xy.rolling(9, center=True, min_periods=1) if smooth else xy.ewm(alpha=0.4)
                fixes[f"averaged {name}"] = window.mean().to_numpy()
    return fixes


def check_causality(tracks, truncated_tracks, end):
    """Exit unless truncating the input at `end` leaves the fixes up to `end` as they were."""
    whole, truncated = (each.loc[each.t <= end, ["x", "y"]].to_numpy() for each in (tracks, truncated_tracks))
    if whole.shape != truncated.shape or not np.allclose(whole, truncated, atol=0.02):
        raise SystemExit("the causal fixes depend on later readings")


def anonymize_tags(readings, tags):
    """Rename the tags, because testbeds number their nodes by position. Return the readings and the new ids."""
    new_ids = {tag: f"tag{index}" for index, tag in enumerate(tags)}
    return readings.replace({"tx": new_ids, "rx": new_ids}), list(new_ids.values())


def generate_beacon_traffic(readings):
    """Arrange the measured packets as a running network sends them: a beacon a second from each node, hopping."""
    hop = pd.factorize(readings.channel, sort=True, use_na_sentinel=False)[0]
    packets, hop_count = readings.groupby([readings.tx, readings.rx, hop]), hop.max() + 1
    packet_index, packet_count = packets.cumcount(), packets.rssi_dbm.transform("size")
    return pd.concat(
        readings[(hop == second % hop_count) & (packet_index == second // hop_count % packet_count)].assign(
            t=second + 0.5
        )
        for second in range(LIVE_DURATION_S)
    )


def extract_last_fixes(table, tag_ids, bounds):
    fixes = pd.DataFrame(table).drop_duplicates("id", keep="last").set_index("id")
    return fill_missing_fixes(fixes.reindex(tag_ids), bounds)


def fill_missing_fixes(fixes, bounds):
    """Return xy and radius95. A missing fix counts as the site's corner, with a radius of 0."""
    values = fixes[["x", "y", "radius95"]].fillna({"x": bounds[0], "y": bounds[1], "radius95": 0}).to_numpy()
    return values[:, :2], values[:, 2]


def compute_errors(xy_by_method, true_xy):
    return {name: np.linalg.norm(xy - true_xy, axis=1) for name, xy in xy_by_method.items()}
