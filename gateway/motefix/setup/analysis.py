"""What the live readings say about a draft: positions for the unplaced anchors, and the expected error."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct

from motefix.engine.calibrated_solver import build_calibrated_solver, build_solver_config
from motefix.engine.fitting import fit_calibration
from motefix.ids import normalize_id
from motefix.messages import Fix
from motefix.offline.batch import aggregate_readings, locate_stationary_tags
from motefix.readings import Readings
from motefix.setup.draft import Bounds, Draft
from motefix.site.model import Site
from motefix.web.coverage import ExpectedError, FloorCoverage

MIN_PLACED_ANCHORS = 3
MIN_MARGIN_M = 2.0


class PositionProposal(Struct):
    """The estimated position of a receiver that has not been placed."""

    id: str
    x: float
    y: float
    floor: int
    radius95: float


class LayoutAnalysis(Struct):
    """The result for one draft."""

    proposals: list[PositionProposal] = []
    expected_errors: dict[int, ExpectedError] = {}
    """By floor, for the floors that clients are viewing."""
    is_calibrated: bool = False
    """False while the figures rest on the prior, because there are too few links between known positions."""
    anchor_problems: dict[str, str] = {}
    """The reason, by id, for each anchor that the calibration suspects."""
    problem: str | None = None


def analyze_layout(
    site: Site, batches: Sequence[Readings], candidate_keys: Collection[str], floors: Collection[int]
) -> LayoutAnalysis:
    """Calibrate `site` from `batches`, and locate the radios in `candidate_keys` as if they were stationary tags."""
    locate = site.config.locate.model_copy(update={"solver": "radiomap", "only_listed_tags": False})
    config = Site(
        site.config.model_copy(update={"locate": locate, "zones": []}),
        site.reference_points,
        site.area,
        site.survey_visits,
    ).engine_config
    aggregated = aggregate_readings(config, batches)
    calibration = fit_calibration(config, aggregated.reference_links)
    proposals = []
    if any(tag.key in candidate_keys for tag in aggregated.tags):
        for fix in locate_stationary_tags(config, build_calibrated_solver(config, calibration), aggregated):
            if isinstance(fix, Fix) and normalize_id(fix.id) in candidate_keys:
                proposals.append(PositionProposal(fix.id, fix.x, fix.y, fix.floor, fix.radius95))
    solver_config = build_solver_config(config, calibration)
    statuses = zip(site.anchor_ids, calibration.anchor_statuses, strict=True)
    return LayoutAnalysis(
        proposals=sorted(proposals, key=lambda proposal: proposal.radius95),
        expected_errors={
            floor: FloorCoverage(solver_config, floor).compute_expected_error()
            for floor in floors
            if floor in site.area.floors
        },
        is_calibrated=calibration.is_site_specific,
        anchor_problems={anchor_id: status.reason for anchor_id, status in statuses if status.fault},
    )


def compute_search_bounds(draft: Draft, has_unplaced_anchors: bool) -> Bounds:
    """Return the bounding box of the plans, zones and points, so that proposals are not confined to the placed anchors.

    Without a plan the building's size is unknown, so the box is widened by half its size while anchors are unplaced.
    """
    corners = [(point.x, point.y) for point in draft.anchors + draft.survey]
    corners += [*zone.polygon for zone in draft.zones]
    for plan in draft.plans:
        left, bottom, right, top = plan.extent
        centre = complex(left + right, bottom + top) / 2
        offsets = np.array([complex(x, y) for x in (left, right) for y in (bottom, top)]) - centre
        corners += [(corner.real, corner.imag) for corner in centre + offsets * np.exp(1j * np.radians(plan.rotation))]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    margin = 0.0 if draft.plans else max(MIN_MARGIN_M, has_unplaced_anchors * float(np.max(high - low)) / 2)
    x0, y0, x1, y1 = np.concatenate([low - margin, high + margin]).tolist()
    return x0, y0, x1, y1
