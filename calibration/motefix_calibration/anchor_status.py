"""The status of an anchor: the single source of its verdict, and of which solvers use it."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

type RegressionVerdict = Literal["good", "pooled", "prior", "rejected"]
type FaultKind = Literal["moved", "swapped", "deaf", "erratic"]
type AnchorVerdict = RegressionVerdict | FaultKind
type MeasurementModel = Literal["propagation", "range_regression"]
"""Which of a calibration's models a solver uses."""
type CalibrationBasis = Literal["prior", "pooled", "site"]
"""What the model behind a fix was fitted to: nothing, other anchors' links, or links of the detecting anchors."""


class AnchorFault(NamedTuple):
    """A result of fault detection."""

    kind: FaultKind
    reason: str
    confirmed: bool = True
    """An unconfirmed fault is reported but the anchor stays in use: excluding a healthy anchor would cost more."""


@dataclass(frozen=True)
class AnchorStatus:
    """The findings about one anchor, and the decisions that follow from them."""

    regression_verdict: RegressionVerdict
    """Which range regression the anchor uses: its own (good), the site's (pooled), the prior, or none (rejected)."""
    regression_reason: str = ""
    fault: AnchorFault | None = None
    estimated_xy: tuple[float, float] = (math.nan, math.nan)
    """The leave-one-out estimate of the anchor's position; NaN if it has too few links."""
    estimated_floor: int | None = None
    is_vouched: bool = False
    """The operator has confirmed the stated position, so it is not tested."""

    @property
    def verdict(self) -> AnchorVerdict:
        """The kind of fault if there is one, otherwise the regression's verdict."""
        return self.fault.kind if self.fault else self.regression_verdict

    @property
    def reason(self) -> str:
        """The explanation of `verdict`; empty for a good anchor."""
        return self.fault.reason if self.fault else self.regression_reason

    @property
    def trusted(self) -> bool:
        """Whether the anchor has no confirmed fault."""
        return not (self.fault and self.fault.confirmed)

    @property
    def seems_at(self) -> tuple[float, float] | None:
        """The estimated position of a moved or swapped anchor; None for any other."""
        return self.estimated_xy if self.verdict in ("moved", "swapped") else None

    @property
    def seems_on_floor(self) -> int | None:
        """The floor of `seems_at`."""
        return self.estimated_floor if self.seems_at else None

    def is_used_by(self, model: MeasurementModel) -> bool:
        """Return whether solvers with this measurement model use the anchor's readings.

        A rejected range regression does not concern the propagation model: in an open room or beside a wall, the
        RSSI of a healthy anchor often correlates poorly with distance.
        """
        return self.trusted and (model == "propagation" or self.regression_verdict != "rejected")
