"""Robust, left-censored Bayesian linear regression with empirical Bayes variances.

    y = X w + noise,    w[k] ~ Normal(0, variance of k's group),    noise ~ Student's t

An observation below its censoring threshold is known only to be below it (Tobit model). Each iteration solves for
the Gaussian posterior of w, updates the variances by MacKay's evidence rule, and reweights the observations.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.numerics import (
    approximate_ndtr,
    compute_inverse_mills_ratio,
    compute_truncation_moments,
    invert_positive_definite,
)
from motefix_calibration.progress import iterate_with_progress
from motefix_calibration.propagation.design_matrix import DesignMatrix
from motefix_calibration.propagation.model import CENSORING_OFFSET_DB


@dataclass(frozen=True)
class RegressionParameters:
    """Chosen by position error on the sites of docs/accuracy.md."""

    variance_prior_sample_size: float = 3.0
    """The weight of each prior variance, in observations."""
    noise_degrees_of_freedom: float = 8.0
    min_outage_probability: float = 0.01
    max_outage_probability: float = 0.9
    outage_margin: float = 1.5
    """Standard deviations above its threshold from which an undetected link counts as an outage."""
    min_residual_fraction: float = 0.05
    """The lower bound on the residual degrees of freedom, as a fraction of the observations."""
    initial_censored_weight: float = 0.01
    """The weight of a censored observation in the first iteration, before there is a fit to linearize about."""


PARAMETERS = RegressionParameters()

MAX_DOWNDATE_FRACTION = 0.7
"""Removed observations for each coupled weight, above which a new solution is cheaper than the Woodbury identity."""


class VariancePrior(NamedTuple):
    """The hyperprior of the regression."""

    fixed_variances: FloatArray
    """The prior variances of the first weights, which are not learnt."""
    group_indices: IntArray
    """The variance group of each remaining weight."""
    initial_variances: FloatArray
    """(group_count + 1,): the prior guess for each group, then for the noise."""
    max_variances: FloatArray
    """The upper bound on each of those."""


class CensoredRegression:
    """The regression, fitted on construction.

    Attributes:
        weights: (column_count,), the posterior mean.
        variances: (group_count + 1,), the learnt variance of each group, then of the noise.
        residuals: of the uncensored observations.
        outage_probability: the estimated probability that a link well above its threshold is undetected.
    """

    def __init__(
        self,
        design: DesignMatrix,
        observations: FloatArray,
        censoring_thresholds: FloatArray,
        prior: VariancePrior,
        iteration_count: int,
    ) -> None:
        """Fit `observations` (link_count,): NaN if undetected, -inf if detected at the threshold; both are censored."""
        self._design, self._thresholds, self._prior = design, censoring_thresholds, prior
        self._uncensored, self._undetected = np.isfinite(observations), np.isnan(observations)
        self.variances = prior.initial_variances
        self.outage_probability = _estimate_outage_probability(np.zeros(0, bool))
        self._targets = np.where(self._uncensored, observations, censoring_thresholds - CENSORING_OFFSET_DB)
        self._precisions = np.where(self._uncensored, 1, PARAMETERS.initial_censored_weight) / self.variances[-1]
        countdown = range(iteration_count if self._uncensored.any() else 1)[::-1]
        for remaining in iterate_with_progress(countdown, "fitting", "iteration"):
            prior_variances = np.r_[prior.fixed_variances, self.variances[prior.group_indices]]
            self._precision_matrix = design.compute_gram_matrix(self._precisions)
            self._precision_matrix[np.diag_indices(design.column_count)] += 1 / prior_variances
            self._information = design.multiply_transposed(self._precisions * self._targets)
            self._covariance = design.invert_precision(self._precision_matrix)
            self.weights = self._covariance.multiply_vector(self._information)
            fitted = design.multiply_vector(self.weights)
            self.residuals = (self._targets - fitted)[self._uncensored]
            if remaining:
                self._update_hyperparameters(fitted, 1 - self.posterior_variances / prior_variances)

    @property
    def posterior_variances(self) -> FloatArray:
        """(column_count,): the diagonal of the posterior covariance."""
        return self._covariance.diagonal

    def remove_observations(
        self, is_removed: BoolArray, is_removed_in_base: BoolArray, base: PosteriorDowndate | None
    ) -> PosteriorDowndate:
        """Return the posterior without some observations, keeping the hyperparameters.

        `base` is an earlier result for a subset of them, or None if that subset is empty.
        """
        link_indices = np.flatnonzero(is_removed & ~is_removed_in_base)
        if len(link_indices) > MAX_DOWNDATE_FRACTION * self._design.coupled_column_count:
            return self._solve_without(np.flatnonzero(is_removed))
        weights, covariance = (base.weights, base.covariance) if base else (self.weights, self._covariance.matrix)
        removed = self._design.select_rows(link_indices)
        return PosteriorDowndate(
            weights, covariance, removed, self._precisions[link_indices], self._targets[link_indices]
        )

    def _solve_without(self, link_indices: IntArray) -> PosteriorDowndate:
        """Subtract the observations from the normal equations, and solve those again."""
        removed, precisions = self._design.select_rows(link_indices), self._precisions[link_indices]
        covariance = self._design.invert_precision(self._precision_matrix - removed.compute_gram_matrix(precisions))
        information = self._information - removed.multiply_transposed(precisions * self._targets[link_indices])
        weights, no_rows = covariance.multiply_vector(information), self._design.select_rows(link_indices[:0])
        return PosteriorDowndate(weights, covariance.matrix, no_rows, np.zeros(0), np.zeros(0))

    def _update_hyperparameters(self, fitted: FloatArray, effective_parameters: FloatArray) -> None:
        """Apply MacKay's update to the variances, then reweight the observations for Student's t and censoring.

        A group's variance is its sum of squared weights over its effective number of parameters.
        `effective_parameters` is 1 - posterior variance / prior variance, for each weight.
        """
        prior, uncensored, noise_variance = self._prior, self._uncensored, self.variances[-1]
        grouped = slice(-len(prior.group_indices), None)
        sums_of_squares = np.bincount(prior.group_indices, self.weights[grouped] ** 2, len(self.variances))
        counts = np.bincount(prior.group_indices, effective_parameters[grouped], len(self.variances))

        observation_weights = self._precisions * noise_variance
        residual_fraction = 1 - effective_parameters.sum() / observation_weights.sum()
        residual_fraction = max(residual_fraction, PARAMETERS.min_residual_fraction)
        # A censored link that was predicted above its threshold is evidence of more noise; one below, of less.
        z = np.clip((self._thresholds - fitted)[~uncensored] / (noise_variance / residual_fraction) ** 0.5, -2, 5)
        mills_ratio = compute_inverse_mills_ratio(z)
        censored_squares = residual_fraction * noise_variance * np.maximum(-z, 0) @ mills_ratio
        sums_of_squares[-1] = observation_weights[uncensored] @ self.residuals**2 + censored_squares
        counts[-1] = residual_fraction * (uncensored.sum() + np.maximum(z, 0) @ mills_ratio)

        prior_size = PARAMETERS.variance_prior_sample_size
        variances = (sums_of_squares + prior_size * prior.initial_variances) / (counts + prior_size)
        self.variances = np.minimum(variances, prior.max_variances)

        nu, noise_variance = PARAMETERS.noise_degrees_of_freedom, self.variances[-1]
        self._precisions[uncensored] = (nu + 1) / (nu * noise_variance + self.residuals**2 / residual_fraction)
        self._linearize_censored_observations(fitted, noise_variance / residual_fraction)

    def _linearize_censored_observations(self, fitted: FloatArray, variance: float) -> None:
        """Replace each left-censored observation by its Laplace pseudo-observation and precision (Tobit model).

        An undetected link's precision is reduced by the posterior probability that it is an outage.
        """
        censored = ~self._uncensored
        z = np.clip((self._thresholds - fitted) / variance**0.5, -8, 5)
        outage = _estimate_outage_probability(self._undetected[z < -PARAMETERS.outage_margin])
        outage_posterior = self._undetected * outage / (outage + (1 - outage) * approximate_ndtr(z))
        gradient, curvature = compute_truncation_moments(z)
        curvature = np.clip(curvature, 1e-6, 1)
        self._targets[censored] = (fitted - variance**0.5 * gradient / curvature)[censored]
        self._precisions[censored] = ((1 - outage_posterior) * curvature / variance)[censored]
        self.outage_probability = outage


def _estimate_outage_probability(undetected: BoolArray) -> float:
    """Estimate the undetected fraction of strong links by Laplace's rule of succession: 0.5 with no links."""
    probability = (undetected.sum() + 1) / (len(undetected) + 2)
    return float(np.clip(probability, PARAMETERS.min_outage_probability, PARAMETERS.max_outage_probability))


class PosteriorDowndate:
    """A Gaussian posterior with some observations removed by the Woodbury identity, without a new fit."""

    def __init__(
        self,
        weights: FloatArray,
        covariance: FloatArray,
        rows: DesignMatrix,
        precisions: FloatArray,
        targets: FloatArray,
    ) -> None:
        """Remove the observations `rows @ w = targets`, of these `precisions`, from Normal(weights, covariance)."""
        root_precision = np.sqrt(precisions)[:, None]
        self._covariance, self._cross = covariance, rows.multiply_matrix(covariance) * root_precision
        leverage = rows.multiply_matrix(self._cross.T) * root_precision
        self._capacitance_inverse = invert_positive_definite(np.eye(len(rows)) - leverage)
        residuals = root_precision[:, 0] * (targets - rows.multiply_vector(weights))
        self.weights = weights - residuals @ self._capacitance_inverse @ self._cross

    @cached_property
    def covariance(self) -> FloatArray:
        """The whole covariance of the downdated posterior."""
        covariance: FloatArray = self._covariance + self._cross.T @ (self._capacitance_inverse @ self._cross)
        return covariance

    def project_covariance(self, rows: DesignMatrix) -> FloatArray:
        """Return the covariance of `rows @ w` under the downdated posterior."""
        cross = rows.multiply_matrix(self._cross.T)
        original = rows.multiply_matrix(rows.multiply_matrix(self._covariance).T)
        covariance: FloatArray = original + cross @ self._capacitance_inverse @ cross.T
        return covariance
