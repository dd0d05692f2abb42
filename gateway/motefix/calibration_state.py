"""The unit of calibration data that is saved, recorded and restored."""

from dataclasses import dataclass

from motefix_calibration.calibration import Calibration
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.self_calibration.samples import TagSamples


@dataclass(frozen=True)
class CalibrationState:
    """Accumulated observations, and the models that were last fitted to them."""

    calibration: Calibration
    links: LinkStatistics
    """Between `calibration.reference_points`. Includes links of ignored anchors and links newer than the fit."""
    tag_samples: TagSamples | None = None
    """Readings of tags at unknown positions, for self-calibration."""

    @staticmethod
    def from_calibration(calibration: Calibration) -> CalibrationState:
        """Return the state that has no observations beyond the training data of `calibration`."""
        return CalibrationState(calibration, calibration.training_links)
