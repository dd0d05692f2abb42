"""The table of anchors that `motefix calibrate` and the calibration report show."""

from collections.abc import Sequence

from tabulate import tabulate

from motefix.messages import AnchorReport

EXAMPLE_RSSI_DBM = -60, -80


def build_anchor_rows(reports: Sequence[AnchorReport]) -> list[tuple[str, ...]]:
    """Return a header and one row for each anchor, with its range regression evaluated at EXAMPLE_RSSI_DBM.

    No path-loss exponent is shown: inverting a regression of distance on RSSI overstates it by 1 / R².
    """
    range_headers = (f"m at {rssi_dbm} dBm" for rssi_dbm in EXAMPLE_RSSI_DBM)
    return [("anchor", "verdict", "links", *range_headers, "range error", "R²", ""), *map(_build_row, reports)]


def format_anchor_table(reports: Sequence[AnchorReport]) -> str:
    """Return the rows as aligned text, followed by the site's expected error if it is known."""
    alignments = ("left", "left", *["right"] * 5, "left")
    table = tabulate(build_anchor_rows(reports), "firstrow", disable_numparse=True, colalign=alignments)
    error_m = reports[0].site_error
    return table if error_m is None else f"{table}\n\nExpect a mean error of about {error_m:.1f} m on this site."


def _build_row(report: AnchorReport) -> tuple[str, ...]:
    """Format one anchor's verdict, link count, example ranges, range error factor and R²."""
    return (
        report.id,
        report.verdict,
        str(report.links),
        *(f"{10 ** (report.intercept + report.slope * rssi_dbm):.1f}" for rssi_dbm in EXAMPLE_RSSI_DBM),
        f"\N{MULTIPLICATION SIGN}{10**report.error:.2f}",
        "" if report.r2 is None else f"{report.r2:.2f}",
        report.reason,
    )
