"""What only a survey adds to the propagation model: its residuals, and how each receiver treats weak signals."""

from dataclasses import dataclass, replace

import numpy as np

from motefix_calibration.arrays import FloatArray
from motefix_calibration.numerics import compute_truncation_moments
from motefix_calibration.propagation.basis import LinkPaths
from motefix_calibration.propagation.model import Prediction, PropagationModel
from motefix_calibration.propagation.residual_field import MIN_SURVEY_POINTS, compute_link_features, fit_residual_field
from motefix_calibration.propagation.training_data import TrainingData

UNINFORMATIVE_SENSITIVITY_DBM = 50.0
"""Above every reading, so that a missed detection has probability 1 at every position."""


@dataclass(frozen=True)
class SurveyParameters:
    """Chosen by position error on the sites of docs/accuracy.md."""

    kriging_half_weight_points: int = 60
    """With this many survey points, `add_residual_field` halves the attenuation field and the antenna patterns."""
    max_outage_fraction: float = 0.15
    """A receiver that misses more than this fraction of its strong survey links, plus one, is intermittent."""
    excess_variance_scales: tuple[float, ...] = (0.0, 0.25, 0.5, 0.75, 1.0)
    """Equally probable a priori. A larger scale lowers the variance of long links, whose errors are correlated."""


PARAMETERS = SurveyParameters()


def apply_survey(model: PropagationModel, data: TrainingData) -> PropagationModel:
    """Return `model` with the noise floors, link variances, residual field and intermittent receivers of `data`."""
    model = _scale_excess_variance(replace(model, noise_floors=data.noise_floors), data)
    return _mark_intermittent_receivers(add_residual_field(model, data), data)


def add_residual_field(model: PropagationModel, data: TrainingData) -> PropagationModel:
    """Return `model` with a residual field fitted to the survey points of `data`, if there are enough.

    The attenuation field and the antenna patterns have already absorbed part of what kriging predicts better. They
    are shrunk first, by more with a larger survey and with its share of the links, which averages the two predictions.
    """
    points, model = data.reference_points, replace(model, residual_field=None)
    is_detected = ~np.isnan(data.rssi_dbm)
    survey_count = int(is_detected[:, points.anchor_count :].any(axis=0).sum())
    if survey_count < MIN_SURVEY_POINTS:
        return model
    survey_share = is_detected[:, points.anchor_count :].sum() / np.triu(is_detected).sum()
    shrinkage = survey_share * survey_count / (survey_count + PARAMETERS.kriging_half_weight_points)
    factor, radios = 1 - shrinkage, model.weights.radios.copy()
    radios[:, 1:] *= factor
    shrunk = replace(model, weights=replace(model.weights, field=factor * model.weights.field, radios=radios))

    xyz, floor = points.xyz[points.anchor_count :], points.floor[points.anchor_count :]
    full, shrunk_mean = model.predict_rssi(xyz, floor), shrunk.predict_rssi(xyz, floor).mean
    lost_gain = (full.mean - shrunk_mean).mean(axis=0)
    radios[: points.anchor_count, 0] += lost_gain
    rssi_dbm, information = _impute_survey_links(data, full._replace(mean=shrunk_mean + lost_gain))
    length_scale = model.basis_functions.length_scale
    features = compute_link_features(_build_survey_paths(model), length_scale)
    field = fit_residual_field(xyz, floor, rssi_dbm - shrunk_mean - lost_gain, information, features, length_scale)
    return replace(shrunk, residual_field=field)


def _build_survey_paths(model: PropagationModel) -> LinkPaths:
    """Return the paths from the anchors to the survey points, (point_count, anchor_count)."""
    points = model.reference_points
    anchors, survey = slice(points.anchor_count), slice(points.anchor_count, None)
    return model.basis_functions.build_paths(
        points.xyz[anchors], points.floor[anchors], points.xyz[survey, None], points.floor[survey, None]
    )


def _scale_excess_variance(model: PropagationModel, data: TrainingData) -> PropagationModel:
    """Return `model` with the posterior mean of `excess_variance_scale`, given the survey's uncensored residuals.

    Each point's gain is removed from them, and their overall variance is profiled out.
    """
    anchor_count = data.reference_points.anchor_count
    rssi_dbm = data.rssi_dbm[:, anchor_count:].T - data.gain_asymmetries[:anchor_count]
    is_measured = np.isfinite(rssi_dbm)
    is_measured &= is_measured.sum(axis=1, keepdims=True) > 1
    if is_measured.any(axis=1).sum() < MIN_SURVEY_POINTS:
        return model
    paths = _build_survey_paths(model)
    residuals = np.ma.masked_array(rssi_dbm - model.predict_anchor_rssi(paths, np.arange(anchor_count)), ~is_measured)
    squares = residuals.anom(axis=1).compressed() ** 2
    scales, length, rise = PARAMETERS.excess_variance_scales, paths.length[is_measured], paths.rise[is_measured]
    variances = [replace(model, excess_variance_scale=scale).compute_link_variance(length, rise) for scale in scales]
    costs = np.log((squares / variances).mean(axis=1) + 1e-9) + np.log(variances).mean(axis=1)
    weights = np.exp(-len(squares) / 2 * (costs - costs.min()))
    return replace(model, excess_variance_scale=float(np.average(scales, weights=weights)))


def _impute_survey_links(data: TrainingData, prediction: Prediction) -> tuple[FloatArray, FloatArray]:
    """Return the survey's RSSI (point_count, anchor_count), with each censored link at its conditional mean.

    The second array is the `information` of `fit_residual_field`.
    """
    anchor_count, point_count = data.rssi_dbm.shape
    asymmetries = data.gain_asymmetries[:anchor_count]
    rssi_dbm = data.rssi_dbm[:, anchor_count:].T - asymmetries
    thresholds_dbm = data.get_thresholds(np.arange(anchor_count, point_count)[:, None], np.arange(anchor_count))
    std_db = np.sqrt(prediction.variance)
    z = np.clip((thresholds_dbm - asymmetries - prediction.mean) / std_db, -8, 5)
    mills_ratio, variance_reduction = compute_truncation_moments(z)
    is_censored = np.isneginf(rssi_dbm)
    information = np.where(is_censored, np.clip(variance_reduction, 1e-3, 1), 1)
    return np.where(is_censored, prediction.mean - std_db * mills_ratio, rssi_dbm), information


def _mark_intermittent_receivers(model: PropagationModel, data: TrainingData) -> PropagationModel:
    """Return `model` with no weight on the missed detections of anchors that missed many strong survey links."""
    points = data.reference_points
    survey = slice(points.anchor_count, None)
    mean, variance = model.predict_rssi(points.xyz[survey], points.floor[survey])
    is_strong = data.observable[:, survey].T & (mean - np.sqrt(variance) > data.sensitivity_dbm)
    missed_count = (is_strong & np.isnan(data.rssi_dbm[:, survey].T)).sum(axis=0)
    is_intermittent = missed_count > PARAMETERS.max_outage_fraction * is_strong.sum(axis=0) + 1
    if not is_intermittent.any():
        return model
    sensitivities = np.where(is_intermittent, UNINFORMATIVE_SENSITIVITY_DBM, model.sensitivity_dbm)
    return replace(model, receiver_sensitivities_dbm=sensitivities)
