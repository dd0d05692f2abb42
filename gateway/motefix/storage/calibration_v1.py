"""Version 1 of the calibration file's content, and its mapping to the runtime classes.

The JSON keys (`name=`), their order and their types are frozen. The runtime classes document the fields.
"""

from typing import Literal

import numpy as np
from msgspec import Struct, field

from motefix.calibration_state import CalibrationState
from motefix_calibration.anchor_status import AnchorFault, AnchorStatus
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.cross_validation import AccuracyEstimate
from motefix_calibration.geometry import ReferencePoints
from motefix_calibration.inference.priors import COMPONENT_COUNT, HULL_SIDE_COUNT, PositionPrior, Segments
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.propagation.basis import BasisFunctions
from motefix_calibration.propagation.model import ModelWeights, PropagationModel
from motefix_calibration.range_regression import RangeRegressions


class ReferencePointsV1(Struct, kw_only=True):
    ids: tuple[str, ...]
    xyz: FloatArray
    floor: IntArray
    anchor_count: int = field(name="anchors")

    def to_runtime(self) -> ReferencePoints:
        """Copy the fields into a runtime `ReferencePoints`."""
        return ReferencePoints(
            ids=self.ids,
            xyz=self.xyz,
            floor=self.floor,
            anchor_count=self.anchor_count,
        )


class LinkStatisticsV1(Struct, kw_only=True):
    tx: IntArray
    rx: IntArray
    channel: IntArray
    rssi_dbm: FloatArray = field(name="dbm")
    variance: FloatArray
    count: FloatArray

    def to_runtime(self) -> LinkStatistics:
        """Copy the fields into a runtime `LinkStatistics`."""
        return LinkStatistics(
            tx=self.tx,
            rx=self.rx,
            channel=self.channel,
            rssi_dbm=self.rssi_dbm,
            variance=self.variance,
            count=self.count,
        )


class BasisFunctionsV1(Struct, kw_only=True):
    length_scale: float = field(name="scale")
    origin: FloatArray
    knot_spacing: float = field(name="spacing")
    knot_shape: tuple[int, int, int] = field(name="knots")
    floors: IntArray

    def to_runtime(self) -> BasisFunctions:
        """Copy the fields into a runtime `BasisFunctions`."""
        return BasisFunctions(
            length_scale=self.length_scale,
            origin=self.origin,
            knot_spacing=self.knot_spacing,
            knot_shape=self.knot_shape,
            floors=self.floors,
        )


class ModelWeightsV1(Struct, kw_only=True):
    trend: FloatArray
    loss_field: FloatArray = field(name="field")
    radios: FloatArray
    asymmetry_gain: float = field(name="skew")

    def to_runtime(self) -> ModelWeights:
        """Copy the fields into a runtime `ModelWeights`."""
        return ModelWeights(
            trend=self.trend,
            field=self.loss_field,
            radios=self.radios,
            asymmetry_gain=self.asymmetry_gain,
        )


class PropagationModelV1(Struct, kw_only=True):
    source: Literal["site", "prior"] = field(name="basis")
    reference_points: ReferencePointsV1 = field(name="places")
    basis_functions: BasisFunctionsV1 = field(name="terms")
    weights: ModelWeightsV1
    gain_asymmetries: FloatArray = field(name="skews")
    radio_posterior_variances: FloatArray = field(name="doubts")
    noise_variance: float
    pattern_variance: float
    near_field_variance: float = field(name="near_variance")
    gain_variance: float
    two_way_gain_variance: float
    packet_variance: float
    residual_skewness: float = field(name="lopsidedness")
    frequency_diversity_gain: float = field(name="lift")
    sensitivity_dbm: float = field(name="sensitivity")
    link_outage_probability: float = field(name="loss")

    def to_runtime(self) -> PropagationModel:
        """Copy the fields into a runtime `PropagationModel`."""
        return PropagationModel(
            source=self.source,
            reference_points=self.reference_points.to_runtime(),
            basis_functions=self.basis_functions.to_runtime(),
            weights=self.weights.to_runtime(),
            gain_asymmetries=self.gain_asymmetries,
            radio_posterior_variances=self.radio_posterior_variances,
            noise_variance=self.noise_variance,
            pattern_variance=self.pattern_variance,
            near_field_variance=self.near_field_variance,
            gain_variance=self.gain_variance,
            two_way_gain_variance=self.two_way_gain_variance,
            packet_variance=self.packet_variance,
            residual_skewness=self.residual_skewness,
            frequency_diversity_gain=self.frequency_diversity_gain,
            sensitivity_dbm=self.sensitivity_dbm,
            link_outage_probability=self.link_outage_probability,
        )


class CorridorPriorV1(Struct, kw_only=True):
    segments: FloatArray = field(name="ends")
    floor: IntArray
    band_widths: FloatArray = field(name="widths")
    band_amplitudes: FloatArray = field(name="heights")

    def to_runtime(self) -> PositionPrior:
        """Return a mixture of the uniform density and the corridor bands. The other components have no weight."""
        weights = np.r_[1, self.band_amplitudes, np.zeros(COMPONENT_COUNT - 1 - len(self.band_amplitudes))]
        return PositionPrior(
            corridors=Segments(self.segments, self.floor),
            corridor_widths=self.band_widths,
            hull_offsets=np.zeros(HULL_SIDE_COUNT),
            perimeter_width=1.0,
            kernels=Segments(self.segments[:, :0], self.floor[:0]),
            kernel_bandwidth=1.0,
            coverages=np.ones(COMPONENT_COUNT),
            mixture_weights=weights / weights.sum(),
        )


class RangeRegressionsV1(Struct, kw_only=True):
    """`RangeRegressions`, with the regression's part of each `AnchorStatus`."""

    slope: FloatArray
    intercept: FloatArray
    standard_error: FloatArray = field(name="error")
    degrees_of_freedom: FloatArray = field(name="freedom")
    r_squared: FloatArray = field(name="r2")
    link_count: IntArray = field(name="links")
    verdicts: tuple[Literal["good", "pooled", "prior", "rejected"], ...] = field(name="verdict")
    reasons: tuple[str, ...] = field(name="reason")

    def to_runtime(self) -> RangeRegressions:
        """Copy the fields into a runtime `RangeRegressions`."""
        return RangeRegressions(
            slope=self.slope,
            intercept=self.intercept,
            standard_error=self.standard_error,
            degrees_of_freedom=self.degrees_of_freedom,
            r_squared=self.r_squared,
            link_count=self.link_count,
        )


class AuditV1(Struct, kw_only=True):
    """`AccuracyEstimate`, with the fault detection's part of each `AnchorStatus`."""

    verdicts: tuple[Literal["good", "moved", "swapped", "deaf", "erratic"], ...] = field(name="verdict")
    reasons: tuple[str, ...] = field(name="reason")
    trusted: BoolArray
    estimated_xy: FloatArray = field(name="seems_at")
    leave_one_out_errors_m: FloatArray = field(name="errors")
    expected_error_m: float | None = field(name="site_error")
    radius_scale: float
    radius_base_m: float = field(name="radius_base")

    def to_accuracy_estimate(self) -> AccuracyEstimate:
        """Version 1 does not say which errors gave the expected one, so all are scaled to that mean."""
        errors = self.leave_one_out_errors_m[np.isfinite(self.leave_one_out_errors_m)]
        errors = errors * self.expected_error_m / errors.mean() if self.expected_error_m else errors[:0]
        return AccuracyEstimate(
            leave_one_out_errors_m=self.leave_one_out_errors_m,
            expected_errors_m=errors,
            expected_error_m=self.expected_error_m,
            radius_scale=self.radius_scale,
            radius_base_m=self.radius_base_m,
        )

    def to_anchor_statuses(self, regressions: RangeRegressionsV1) -> tuple[AnchorStatus, ...]:
        """Join each anchor's fault and its regression verdict into one status."""
        faults = [
            None if verdict == "good" else AnchorFault(verdict, reason, confirmed=not trusted)
            for verdict, reason, trusted in zip(self.verdicts, self.reasons, self.trusted, strict=True)
        ]
        return tuple(
            AnchorStatus(verdict, reason, fault, (x, y))
            for verdict, reason, fault, (x, y) in zip(
                regressions.verdicts, regressions.reasons, faults, self.estimated_xy.tolist(), strict=True
            )
        )


class CalibrationV1(Struct, kw_only=True):
    """The file's `calibration` object. Its `links` are all accumulated links, and serve as training links too."""

    reference_points: ReferencePointsV1 = field(name="places")
    links: LinkStatisticsV1
    range_regressions: RangeRegressionsV1 = field(name="lines")
    propagation_model: PropagationModelV1 = field(name="model")
    position_prior: CorridorPriorV1 = field(name="prior")
    audit: AuditV1

    def to_runtime(self) -> CalibrationState:
        """Copy the fields into a runtime `CalibrationState`."""
        calibration = Calibration(
            reference_points=self.reference_points.to_runtime(),
            training_links=self.links.to_runtime(),
            range_regressions=self.range_regressions.to_runtime(),
            propagation_model=self.propagation_model.to_runtime(),
            position_prior=self.position_prior.to_runtime(),
            anchor_statuses=self.audit.to_anchor_statuses(self.range_regressions),
            accuracy=self.audit.to_accuracy_estimate(),
        )
        return CalibrationState.from_calibration(calibration)
