"""The `anchor` messages that describe a calibration."""

import math

from motefix.messages import AnchorReport
from motefix_calibration.calibration import Calibration


def build_anchor_reports(calibration: Calibration) -> list[AnchorReport]:
    """Return each anchor's position, status and range regression, rounded for publication."""
    points, regressions = calibration.reference_points, calibration.range_regressions
    expected_error_m = _round_if_finite(calibration.accuracy.expected_error_m)
    return [
        AnchorReport(
            id=points.ids[index],
            x=float(points.xyz[index, 0]),
            y=float(points.xyz[index, 1]),
            floor=int(points.floor[index]),
            verdict=status.verdict,
            reason=status.reason,
            trusted=status.trusted,
            links=int(regressions.link_count[index]),
            slope=round(float(regressions.slope[index]), 6),
            intercept=round(float(regressions.intercept[index]), 5),
            error=round(float(regressions.standard_error[index]), 4),
            r2=_round_if_finite(regressions.r_squared[index]),
            seems_at=status.seems_at and (round(status.seems_at[0], 2), round(status.seems_at[1], 2)),
            seems_on_floor=status.seems_on_floor,
            site_error=expected_error_m,
        )
        for index, status in enumerate(calibration.anchor_statuses)
    ]


def _round_if_finite(value: float | None) -> float | None:
    return round(float(value), 3) if value is not None and math.isfinite(value) else None
