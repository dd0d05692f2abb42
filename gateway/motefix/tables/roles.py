"""Selection of the anchors, survey points or tags from a table of all nodes, by its column `role`."""

import re
from typing import Literal

import numpy as np

from motefix.errors import InputError
from motefix.tables.columns import ROLE
from motefix.tables.rows import RowBatch
from motefix_calibration.arrays import BoolArray

type Role = Literal["anchor", "survey", "tag"]

_ROLE_NAMES = {
    "anchor": "anchor reference ref landmark fixed",
    "infrastructure": "sink gateway root relay router borderrouter coordinator basestation base receiver beacon ap",
    "survey": "survey calibration fingerprint train training",
    "tag": "tag target mobile blind blindfolded unknown test",
}
_ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names.split()}


def select_rows(rows: RowBatch, role: Role) -> RowBatch:
    """Return the rows that serve as `role`.

    Anchors are all rows but tags and survey points. If some say `anchor`, a role that is not understood is an error,
    because it could mean either. Survey points and tags are the rows that say so or, if none does, all but the anchors.
    """
    if ROLE not in rows.columns:
        return rows
    roles = rows.convert_cells(ROLE, _classify_role, object)
    if role != "anchor":
        is_selected: BoolArray = roles == role
        if not is_selected.any():
            is_selected = (roles != "anchor") if (roles != "anchor").any() else np.ones(len(rows), bool)
    else:
        if (roles == "anchor").any():
            problem = "is not anchor, tag or survey, although other rows say anchor; write one of these"
            rows.reject_rows(roles == "", ROLE, problem)
        is_selected = (roles != "tag") & (roles != "survey")
        if not is_selected.any():
            raise InputError(f"{rows.source_name}: no row has the role anchor")
    return rows[is_selected]


def has_survey_rows(rows: RowBatch) -> bool:
    """Return whether some row has the role of a survey point."""
    return bool((rows.convert_cells(ROLE, _classify_role, object) == "survey").any())


def _classify_role(cell: str) -> str:
    """Return the key of _ROLE_NAMES under which `cell` is listed, or "" if there is none."""
    name = re.sub(r"[\W_]", "", cell.lower()).removesuffix("s")
    return _ROLES.get(re.sub(r"(?<=.)(?:node|mote|point)$", "", name), "")
