"""Loading of the calibration file that `--calibration` or `locate.calibration` names."""

from pathlib import Path

from motefix.calibration_state import CalibrationState
from motefix.engine.calibration_manager import adapt_fixed_calibration
from motefix.errors import InputError
from motefix.logs import get_logger
from motefix.site.model import Site
from motefix_calibration.calibration import Calibration
lazy from motefix.storage.calibration_file import load_calibration

log = get_logger()


def load_fixed_calibration(site: Site, path: Path | None = None) -> Calibration | None:
    """Load the calibration at `path`, or else the one that the site file names; None if there is neither."""
    path = path or site.config.locate.calibration
    return adapt_calibration_to_site(site, load_calibration(path), str(path)) if path else None


def adapt_calibration_to_site(site: Site, state: CalibrationState, source_name: str) -> Calibration:
    """Return the calibration of `state`, refitted from its valid links if the site's anchors have changed since."""
    points = site.reference_points
    resolve_id = site.engine_config.id_resolver.resolve
    stored_keys = set(map(resolve_id, state.calibration.reference_points.ids))
    if missing_keys := set(map(resolve_id, points.ids[points.anchor_count :])) - stored_keys:
        log.warning(
            "the calibration lacks survey points; run `motefix calibrate`", file=source_name, points=len(missing_keys)
        )
    calibration = adapt_fixed_calibration(site.engine_config, state)
    if calibration is None:
        raise InputError(
            f"{source_name}: made for other anchors or positions than this site's; run `motefix calibrate`"
        )
    if calibration is not state.calibration:
        log.warning("the anchors have changed since this calibration; refitted from the valid links", file=source_name)
    return calibration
