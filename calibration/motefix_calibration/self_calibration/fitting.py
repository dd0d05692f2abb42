"""Fit a calibration to tag samples: EM with soft positions, an audit of the anchors, and a full refit.

Every fit starts from the calibration that it is given, never from an earlier fit to tags. The model therefore cannot
accumulate its own errors over time.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import FloatArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import SearchArea, compute_anchor_spacing
from motefix_calibration.inference.posterior import POOR_FIT_CHI_SQUARE
from motefix_calibration.propagation.model import PropagationModel
from motefix_calibration.propagation.survey import add_residual_field
from motefix_calibration.propagation.training import PropagationModelFit
from motefix_calibration.propagation.training_data import (
    TrainingData,
    estimate_receiver_sensitivities,
    estimate_sensitivity,
)
from motefix_calibration.self_calibration.audit import LocatedSamples, detect_worst_fault, find_suspect_anchors
from motefix_calibration.self_calibration.expectation import EmState, SampleLikelihood, SamplePosterior
from motefix_calibration.self_calibration.maximization import Maximizer
from motefix_calibration.self_calibration.samples import MIN_SAMPLES, TagSamples


@dataclass(frozen=True)
class SelfCalibrationParameters:
    """Chosen by position error and radius coverage on the sites of docs/accuracy.md."""

    iteration_count: int = 4
    step_size: float = 1.4
    flat_gain_variance: float = 200.0
    """dB², in the first E step, which finds the gain that the tags have in common."""
    decorrelation_length: float = 0.3
    """In median link lengths. Samples of one tag that are nearer to each other share their weight."""
    max_faults: int = 3
    """The number of anchors that one fit may exclude."""
    min_refit_samples: int = 8
    min_refit_link_ratio: float = 1.5
    """Tag links per reference link. Below it, the position errors cancel the benefit of the full refit."""
    max_refit_spatial_fraction: float = 0.3
    """A residual field with this much spatial structure shows that the parametric model does not suit the site."""
    refit_iteration_count: int = 2
    """Further iterations would refine only the variances, which are discarded."""
    min_central_mass: float = 0.1
    """The posterior mass within half the RMS radius of the mean. A Gaussian has at least 0.22 there."""
    radius_scale: float = 1.68
    """Without reference links. Shadowing that mimics a displacement leaves no residual, so EM cannot measure it."""
    radius_base_spacings: float = 0.2
    parameter_sample_size: float = 2.0
    """The covariance grows by this over the effective sample size, for the uncertainty of the trend."""


PARAMETERS = SelfCalibrationParameters()


class _EmResult(NamedTuple):
    """The last iterate of EM, and the model with its corrections."""

    likelihood: SampleLikelihood
    state: EmState
    posterior: SamplePosterior
    sample_weights: FloatArray
    model: PropagationModel


def self_calibrate(calibration: Calibration, area: SearchArea, samples: TagSamples) -> Calibration:
    """Return `calibration` adapted to tags at unknown positions; with too few samples, `calibration` itself.

    Anchors that have no reference links are audited on the samples.
    """
    samples = samples.subtract_noise(calibration.propagation_model)
    calibration = _audit_suspect_anchors(calibration, area, samples)
    result = None
    for remaining_faults in reversed(range(PARAMETERS.max_faults + 1)):
        usable = samples.mask_anchors(calibration.select_anchors("propagation"))
        usable = usable[usable.is_informative].subsample_evenly()
        if len(usable) < MIN_SAMPLES:
            return calibration
        result = _run_em(calibration, area, usable)
        finding = remaining_faults and detect_worst_fault(calibration, _locate_samples(result))
        if not finding:
            break
        calibration = calibration.replace_status(*finding)
    assert result

    data = TrainingData.from_links(calibration.reference_points, calibration.select_training_links())
    model, accuracy = _refit_model(calibration, data, result), calibration.accuracy
    if not calibration.is_site_specific:
        inflation = (1 + PARAMETERS.parameter_sample_size / result.sample_weights.sum()) ** 0.5
        base_m = PARAMETERS.radius_base_spacings * compute_anchor_spacing(calibration.reference_points)
        accuracy = replace(accuracy, radius_scale=float(PARAMETERS.radius_scale * inflation), radius_base_m=base_m)
    return replace(
        calibration,
        propagation_model=model,
        position_prior=replace(calibration.position_prior, mixture_weights=result.state.mixture_weights),
        accuracy=accuracy,
    )


def _audit_suspect_anchors(calibration: Calibration, area: SearchArea, samples: TagSamples) -> Calibration:
    """Locate the samples without the suspect anchors, and exclude those of them that the samples contradict."""
    is_suspect = find_suspect_anchors(calibration, samples)
    is_used = calibration.select_anchors("propagation") & ~is_suspect
    samples = samples[samples.mask_anchors(is_used).is_informative].subsample_evenly()
    if not is_suspect.any() or len(samples) < MIN_SAMPLES:
        return calibration
    located = _locate_samples(_run_em(calibration, area, samples.mask_anchors(is_used)))._replace(samples=samples)
    while (finding := detect_worst_fault(calibration, located)) and is_suspect[finding[0]]:
        calibration = calibration.replace_status(*finding)
    return calibration


def _run_em(calibration: Calibration, area: SearchArea, samples: TagSamples) -> _EmResult:
    """Estimate the receivers' sensitivities, then alternate E and M steps from the prior mean."""
    model = calibration.propagation_model
    if not calibration.is_site_specific:
        readings_dbm = samples.uncorrected_dbm[np.isfinite(samples.uncorrected_dbm)]
        model = replace(model, sensitivity_dbm=estimate_sensitivity(readings_dbm))
    is_below_sensitivity = samples.missed_detections & np.isnan(samples.threshold_dbm)
    sensitivities = estimate_receiver_sensitivities(
        samples.uncorrected_dbm, is_below_sensitivity, model.sensitivity_dbm
    )
    if sensitivities is not None:
        known_sensitivities = model.get_sensitivities(np.arange(len(sensitivities)))
        model = replace(model, receiver_sensitivities_dbm=np.maximum(sensitivities, known_sensitivities))

    likelihood = SampleLikelihood(model, calibration.position_prior, area, samples)
    maximizer = Maximizer(model, calibration.position_prior, likelihood)
    state = maximizer.create_state()
    flat_state = replace(state, gain_variance=PARAMETERS.flat_gain_variance)
    posterior = likelihood.compute_posterior(flat_state, uses_missed_detections=False)
    trend_correction = state.trend_correction.copy()
    trend_correction[0] += np.median(np.vecdot(posterior.weights, posterior.gain))
    state = replace(state, trend_correction=trend_correction)
    for iteration in range(PARAMETERS.iteration_count):
        posterior = likelihood.compute_posterior(state)
        sample_weights = _compute_sample_weights(model, likelihood, posterior)
        step_size = PARAMETERS.step_size if 0 < iteration < PARAMETERS.iteration_count - 1 else 1
        state = maximizer.update_state(state, posterior, sample_weights, step_size)
    return _EmResult(likelihood, state, posterior, sample_weights, _apply_state(model, likelihood, state, posterior))


def _compute_sample_weights(
    model: PropagationModel, likelihood: SampleLikelihood, posterior: SamplePosterior
) -> FloatArray:
    """Return 1 over the number of samples of the same tag near each sample: their shadowing is the same."""
    xyz, _ = likelihood.compute_moments(posterior)
    length_m, tag = PARAMETERS.decorrelation_length * model.basis_functions.length_scale, likelihood.samples.tag
    similarity = np.exp(-np.minimum(((xyz[:, None] - xyz) ** 2).sum(axis=2) / length_m**2, 30))
    weights: FloatArray = 1 / (similarity * (tag[:, None] == tag)).sum(axis=1)
    return weights


def _apply_state(
    model: PropagationModel, likelihood: SampleLikelihood, state: EmState, posterior: SamplePosterior
) -> PropagationModel:
    """Add the corrections to the model's weights. Without reference links, also adopt the learnt variances."""
    anchor_count, term_count = state.radio_corrections.shape
    radios = np.pad(model.weights.radios, [(0, 0), (0, max(term_count - model.weights.radios.shape[1], 0))])
    radios[:anchor_count, :term_count] += state.radio_corrections
    trend = model.weights.trend + state.trend_correction
    modes = np.arange(len(posterior.weights)), posterior.weights.argmax(axis=1)
    if model.source == "site":  # the variances were cross-validated, and stay
        typical_terms = likelihood.trend_terms[:, *modes][:, likelihood.link_weights > 0].mean(axis=1)
        gain_db = float(state.trend_correction @ typical_terms)
        if gain_db**2 > model.two_way_gain_variance:  # a smaller one may be the model's own error
            trend[0] -= gain_db
            model = replace(model, tag_gain_db=model.tag_gain_db + gain_db)
        return replace(model, weights=replace(model.weights, trend=trend, radios=radios))

    radio_variances = np.r_[state.radio_posterior_variances, model.radio_posterior_variances[anchor_count:]]
    gain_variance = state.gain_variance * (1 + PARAMETERS.parameter_sample_size / len(posterior.weights))
    return replace(
        model,
        weights=replace(model.weights, trend=trend, radios=radios),
        radio_posterior_variances=radio_variances,
        noise_variance=state.shadowing_scale * model.noise_variance,
        pattern_variance=state.shadowing_scale * model.pattern_variance,
        near_field_variance=state.shadowing_scale * model.near_field_variance,
        gain_variance=gain_variance,
        two_way_gain_variance=gain_variance,
        link_outage_probability=state.outage_probability,
        max_link_length_m=float(likelihood.link_length[modes].max()),
    )


def _locate_samples(result: _EmResult) -> LocatedSamples:
    """Summarize each sample's posterior by its moments."""
    xyz, squared_distance = result.likelihood.compute_moments(result.posterior)
    weights = result.posterior.weights
    return LocatedSamples(
        model=result.model,
        samples=result.likelihood.samples,
        weights=result.sample_weights,
        xyz=xyz,
        floor=result.likelihood.candidates.floor,
        position_variance=np.vecdot(weights, squared_distance),
        gain=np.vecdot(weights, result.posterior.gain),
    )


def _refit_model(calibration: Calibration, data: TrainingData, result: _EmResult) -> PropagationModel:
    """Refit all weights, including the attenuation field, with the well-located samples as survey points.

    The variances stay: those of the refit are biased low, since each position was chosen to fit its own readings.
    """
    likelihood, posterior, model = result.likelihood, result.posterior, result.model
    field = model.residual_field
    if model.noise_floors or (field and field.spatial_fraction >= PARAMETERS.max_refit_spatial_fraction):
        return model
    xyz, squared_distance = likelihood.compute_moments(posterior)
    is_central = 4 * squared_distance <= np.vecdot(posterior.weights, squared_distance)[:, None]
    is_unimodal = np.vecdot(posterior.weights, is_central) >= PARAMETERS.min_central_mass
    fits = posterior.chi_square.min(axis=1) <= POOR_FIT_CHI_SQUARE * likelihood.link_weights.sum(axis=1)
    is_independent = np.diff(np.rint(result.sample_weights.cumsum()), prepend=0) > 0
    rows = np.flatnonzero(is_unimodal & fits & is_independent)
    samples = likelihood.samples[rows]
    min_link_count = PARAMETERS.min_refit_link_ratio * np.triu(~np.isnan(data.rssi_dbm)).sum()
    if len(rows) < PARAMETERS.min_refit_samples or np.isfinite(samples.rssi_dbm).sum() < min_link_count:
        return model

    anchors = np.arange(model.reference_points.anchor_count)
    has_site_threshold = np.isnan(samples.threshold_dbm) & (model.get_sensitivities(anchors) <= model.sensitivity_dbm)
    extended = replace(data, sensitivity_dbm=model.sensitivity_dbm).append_tags(
        xyz[rows],
        likelihood.candidates.floor[rows],
        samples.censor_readings(model.sensitivity_dbm),
        samples.missed_detections & has_site_threshold,
        model.tag_gain_db,
    )
    excluded = np.flatnonzero(~calibration.select_anchors("propagation"))
    refit = PropagationModelFit(extended, excluded, model.basis_functions, PARAMETERS.refit_iteration_count).model
    model = replace(
        model,
        weights=replace(refit.weights, radios=refit.weights.radios[: model.reference_points.point_count]),
        residual_skewness=refit.residual_skewness,
        link_outage_probability=refit.link_outage_probability,
        max_link_length_m=refit.max_link_length_m,
    )
    return add_residual_field(model, data)
