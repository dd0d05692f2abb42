"""Fitting, saving and inspecting a site's calibration."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from motefix.api.arguments import NodeId, PathLike, format_cell, resolve_floor, translate_file_errors
from motefix.api.readings import ReadingSource, open_events
from motefix.api.runtime import limit_blas_threads
from motefix.api.site import Site, resolve_site
from motefix.api.tables import Table, build_message_table
from motefix.calibration_state import CalibrationState
from motefix.engine.anchor_reports import build_anchor_reports
from motefix.engine.fitting import attach_links
from motefix.errors import ArgumentError, InputError
from motefix.ids import IdResolver
from motefix.messages import AnchorReport
from motefix.offline.batch import aggregate_readings, fit_aggregated_links
from motefix.offline.fixed_calibration import adapt_calibration_to_site, load_fixed_calibration
from motefix.site import model
from motefix.solvers.base import Surface
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import SearchArea
lazy from motefix.storage import calibration_file
lazy from motefix.storage.files import write_atomically

MAX_RADIO_MAP_CELLS = 40_000


@dataclass(frozen=True, repr=False, eq=False)
class SiteCalibration:
    """The models that were fitted to a site's readings."""

    state: CalibrationState
    """The internal representation, which may change between releases."""
    area: SearchArea
    """The extent of the radio maps."""

    @property
    def anchors(self) -> Table:
        """One row for each anchor, with the fields of the `anchor` message as columns."""
        return build_message_table(AnchorReport, build_anchor_reports(self.state.calibration))

    @property
    def links(self) -> Table:
        """The reference links: `tx`, `rx`, `channel`, `distance`, the mean `rssi_dbm`, its `variance` and `count`."""
        links, points = self.state.links, self.state.calibration.reference_points
        ids = np.array(points.ids, object)
        return Table(
            tx=ids[links.tx],
            rx=ids[links.rx],
            channel=np.where(links.channel < 0, np.nan, links.channel),
            distance=np.linalg.norm(points.xyz[links.tx] - points.xyz[links.rx], axis=1),
            rssi_dbm=links.rssi_dbm.copy(),
            variance=links.variance.copy(),
            count=links.count.copy(),
        )

    @property
    def expected_error(self) -> float | None:
        """The mean error in metres to expect of a fix, by cross-validation; None with too few reference points."""
        return self.state.calibration.accuracy.expected_error_m

    def save(self, path: PathLike) -> None:
        """Write the file that `--calibration` reads. An existing file is replaced only if it is a calibration."""
        with translate_file_errors():
            check_calibration_path(Path(path))
            write_atomically(Path(path), calibration_file.encode_calibration(self.state))

    def predict_rssi(self, xy: ArrayLike, floor: int | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the mean in dBm and the standard deviation in dB, each (position_count, anchor_count).

        They are for a tag of average gain at the site's tag height, at `xy` (position_count, 2) on `floor`.
        """
        xy = np.atleast_2d(np.asarray(xy, float))
        if xy.ndim != 2 or xy.shape[1] != 2 or not np.isfinite(xy).all():
            raise ArgumentError(f"xy must be finite and of shape (position_count, 2); its shape is {xy.shape}")
        xyz, floors = self._place_on_floor(xy, floor)
        mean, variance = self.state.calibration.propagation_model.predict_rssi(xyz, floors)
        return mean, np.sqrt(variance)

    def compute_radio_map(self, anchor: NodeId, floor: int | None = None) -> Surface:
        """Return the mean RSSI in dBm that `anchor` receives from a tag at each grid point, by default on its floor."""
        calibration, anchor_index = self.state.calibration, self.find_anchor(anchor)
        floor = int(calibration.reference_points.floor[anchor_index]) if floor is None else floor
        x, y = self.area.compute_axes(0.1, MAX_RADIO_MAP_CELLS)
        xyz, floors = self._place_on_floor(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2), floor)
        mean, _ = calibration.propagation_model.predict_rssi(xyz, floors, np.array([anchor_index]))
        return Surface(x, y, floor, mean.reshape(len(y), len(x)))

    def find_anchor(self, anchor: NodeId) -> int:
        """Return the index of an anchor in the site's table, which is its column in arrays over anchors."""
        points = self.state.calibration.reference_points
        resolve_id = IdResolver(points.ids).resolve
        keys, key = list(map(resolve_id, points.ids[: points.anchor_count])), resolve_id(format_cell(anchor))
        if key not in keys:
            raise ArgumentError(f"anchor {anchor!r} is not among the calibration's anchors, such as {points.ids[0]!r}")
        return keys.index(key)

    def __repr__(self) -> str:
        anchor_count = self.state.calibration.reference_points.anchor_count
        return f"<SiteCalibration of {anchor_count} anchors from {len(self.state.links):,} links>"

    def _place_on_floor(self, xy: FloatArray, floor: int | None) -> tuple[FloatArray, IntArray]:
        """Return the xyz and floor of tags at `xy`, by default on the lowest floor."""
        area, floor = self.area, resolve_floor(self.area, floor)
        z = area.elevations[area.floors.index(floor)] + area.tag_height
        return np.column_stack([xy, np.full(len(xy), z)]), np.full(len(xy), floor)


@limit_blas_threads()
def calibrate_site(readings: ReadingSource, site: Site | PathLike) -> SiteCalibration:
    """Fit a calibration to all of `readings`, as `motefix calibrate` does."""
    site_model = resolve_site(site)
    config = site_model.engine_config
    aggregated = aggregate_readings(config, open_events(readings, site_model).events, include_tags=False)
    config = aggregated.config
    calibration = fit_aggregated_links(config, aggregated)
    return SiteCalibration(attach_links(config, calibration, aggregated.reference_links), config.area)


def load_calibration(path: PathLike, site: Site | PathLike) -> SiteCalibration:
    """Read a calibration file of `site`, as `motefix calibrate`, the daemon or `SiteCalibration.save` wrote it."""
    with translate_file_errors():
        return SiteCalibration(calibration_file.load_calibration(Path(path)), resolve_site(site).area)


def check_calibration_path(path: Path) -> None:
    """Raise an error if saving a calibration at `path` would overwrite another kind of file."""
    if not calibration_file.is_replaceable(path):
        raise InputError(f"{path}: exists and is not a calibration, so it is left alone; choose another output file")


def resolve_calibration(calibration: SiteCalibration | PathLike | None, site: model.Site) -> Calibration | None:
    """Return the fixed calibration for a `calibration` argument, which defaults to the site's `locate.calibration`."""
    if isinstance(calibration, SiteCalibration):
        return adapt_calibration_to_site(site, calibration.state, "calibration")
    if calibration is not None and not isinstance(calibration, str | os.PathLike):
        raise ArgumentError(f"calibration must be a SiteCalibration or a path, not {type(calibration).__name__}")
    with translate_file_errors():
        return load_fixed_calibration(site, None if calibration is None else Path(calibration))
