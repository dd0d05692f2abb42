"""Version 2 of the calibration file's content, and its mapping to and from the runtime classes.

The JSON keys and their types are frozen; one with a default is optional. Each key is also the name of a runtime field,
which documents it; a runtime field that is renamed needs an explicit mapping here.
"""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from motefix.calibration_state import CalibrationState
from motefix_calibration.anchor_status import AnchorFault, AnchorStatus
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.cross_validation import AccuracyEstimate
from motefix_calibration.geometry import ReferencePoints
from motefix_calibration.inference.priors import PositionPrior, Segments
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.propagation.basis import BasisFunctions
from motefix_calibration.propagation.model import ModelWeights, PropagationModel
from motefix_calibration.propagation.noise_floors import NoiseFloors
from motefix_calibration.propagation.residual_field import ResidualField
from motefix_calibration.range_regression import RangeRegressions
from motefix_calibration.self_calibration.samples import TagSamples


class ReferencePointsV2(Struct):
    ids: tuple[str, ...]
    xyz: FloatArray
    floor: IntArray
    anchor_count: int


class LinkStatisticsV2(Struct):
    tx: IntArray
    rx: IntArray
    channel: IntArray
    rssi_dbm: FloatArray
    variance: FloatArray
    count: FloatArray


class TagSamplesV2(Struct):
    tag: IntArray
    height_m: FloatArray
    sampling_variance: FloatArray
    rssi_dbm: FloatArray
    uncorrected_dbm: FloatArray
    missed_detections: BoolArray
    threshold_dbm: FloatArray


class RangeRegressionsV2(Struct):
    slope: FloatArray
    intercept: FloatArray
    standard_error: FloatArray
    degrees_of_freedom: FloatArray
    r_squared: FloatArray
    link_count: IntArray


class BasisFunctionsV2(Struct):
    length_scale: float
    origin: FloatArray
    knot_spacing: float
    knot_shape: tuple[int, int, int]
    floors: IntArray


class ModelWeightsV2(Struct):
    trend: FloatArray
    field: FloatArray
    radios: FloatArray
    asymmetry_gain: float


class ResidualFieldV2(Struct, omit_defaults=True):
    xy: FloatArray
    floor: IntArray
    correlation_length_m: float
    spatial_fraction: float
    kernel_weights: FloatArray
    slopes: FloatArray
    variance_ratios: FloatArray
    harmonic_weights: FloatArray | None = None


class NoiseFloorsV2(Struct):
    floor_dbm: FloatArray
    threshold_dbm: FloatArray


class PropagationModelV2(Struct, omit_defaults=True):
    source: Literal["site", "prior"]
    basis_functions: BasisFunctionsV2
    weights: ModelWeightsV2
    gain_asymmetries: FloatArray
    radio_posterior_variances: FloatArray
    noise_variance: float
    pattern_variance: float
    near_field_variance: float
    gain_variance: float
    two_way_gain_variance: float
    packet_variance: float
    residual_skewness: float
    frequency_diversity_gain: float
    sensitivity_dbm: float
    link_outage_probability: float
    max_link_length_m: float | None
    tag_gain_db: float
    receiver_sensitivities_dbm: FloatArray | None
    residual_field: ResidualFieldV2 | None
    noise_floors: NoiseFloorsV2 | None = None
    excess_variance_scale: float = 1.0

    def to_runtime(self, points: ReferencePoints) -> PropagationModel:
        """Return the runtime model of these reference points."""
        return _convert(
            self,
            PropagationModel,
            reference_points=points,
            basis_functions=_convert(self.basis_functions, BasisFunctions),
            weights=_convert(self.weights, ModelWeights),
            residual_field=self.residual_field and _convert(self.residual_field, ResidualField),
            noise_floors=self.noise_floors and _convert(self.noise_floors, NoiseFloors),
        )


class SegmentsV2(Struct):
    ends: FloatArray
    floor: IntArray


class PositionPriorV2(Struct):
    corridors: SegmentsV2
    corridor_widths: FloatArray
    hull_offsets: FloatArray
    perimeter_width: float
    kernels: SegmentsV2
    kernel_bandwidth: float
    coverages: FloatArray
    mixture_weights: FloatArray

    def to_runtime(self) -> PositionPrior:
        """Return the runtime prior."""
        corridors, kernels = _convert(self.corridors, Segments), _convert(self.kernels, Segments)
        return _convert(self, PositionPrior, corridors=corridors, kernels=kernels)


class AnchorFaultV2(Struct, array_like=True):
    kind: Literal["moved", "swapped", "deaf", "erratic"]
    reason: str
    confirmed: bool


class AnchorStatusV2(Struct):
    regression_verdict: Literal["good", "pooled", "prior", "rejected"]
    regression_reason: str
    fault: AnchorFaultV2 | None
    estimated_xy: tuple[float | None, float | None]
    estimated_floor: int | None
    is_vouched: bool

    def to_runtime(self) -> AnchorStatus:
        """Return the runtime status, with NaN for null coordinates."""
        xy = tuple(np.array(self.estimated_xy, float).tolist())
        return _convert(self, AnchorStatus, fault=self.fault and _convert(self.fault, AnchorFault), estimated_xy=xy)


class AccuracyEstimateV2(Struct):
    leave_one_out_errors_m: FloatArray
    expected_errors_m: FloatArray
    expected_error_m: float | None
    radius_scale: float
    radius_base_m: float


class ModelsV2(Struct):
    """A `Calibration` without its training links."""

    reference_points: ReferencePointsV2
    range_regressions: RangeRegressionsV2
    propagation_model: PropagationModelV2
    position_prior: PositionPriorV2
    anchor_statuses: tuple[AnchorStatusV2, ...]
    accuracy: AccuracyEstimateV2
    survey_fault: str | None


class CalibrationV2(Struct):
    """The file's `calibration` object: the observations, and the models that were last fitted to them."""

    models: ModelsV2
    links: LinkStatisticsV2
    """All accumulated reference links. They serve as the models' training links too."""
    tag_samples: TagSamplesV2 | None

    @staticmethod
    def from_runtime(state: CalibrationState) -> CalibrationV2:
        """Copy the stored fields of `state` by name."""
        parts = {"models": state.calibration, "links": state.links, "tag_samples": state.tag_samples}
        return msgspec.convert(parts, CalibrationV2, from_attributes=True, dec_hook=lambda _, array: array)

    def to_runtime(self) -> CalibrationState:
        """Return the runtime state."""
        models, links = self.models, _convert(self.links, LinkStatistics)
        points = _convert(models.reference_points, ReferencePoints)
        calibration = Calibration(
            reference_points=points,
            training_links=links,
            range_regressions=_convert(models.range_regressions, RangeRegressions),
            propagation_model=models.propagation_model.to_runtime(points),
            position_prior=models.position_prior.to_runtime(),
            anchor_statuses=tuple(status.to_runtime() for status in models.anchor_statuses),
            accuracy=_convert(models.accuracy, AccuracyEstimate),
            survey_fault=models.survey_fault,
        )
        tag_samples = None if self.tag_samples is None else _convert(self.tag_samples, TagSamples)
        return CalibrationState(calibration, links, tag_samples)


def _convert[T](stored: Struct, runtime_class: type[T], **converted_fields: Any) -> T:
    """Construct `runtime_class` from the fields of `stored`, of which `converted_fields` replace some."""
    return runtime_class(**asdict(stored) | converted_fields)
