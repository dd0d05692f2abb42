"""The methods that a user would choose instead of motefix, each written from its published formulas.

Positions are (count, 3) in metres. `rssi_dbm` and `ranges` are (target_count, anchor_count), NaN without a reading.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

MIN_DISTANCE_M = 0.3


def build_grid(bounds, height, cell_count):
    """Return about `cell_count` points of a square grid over `bounds`, at `height`."""
    x0, y0, x1, y1 = bounds
    step = np.sqrt((x1 - x0) * (y1 - y0) / cell_count)
    x, y = np.meshgrid(np.arange(x0, x1, step), np.arange(y0, y1, step))
    return np.column_stack([x.ravel(), y.ravel(), np.full(x.size, height)])


def compute_log_distances(first, second):
    return np.log10(np.maximum(cdist(first, second), MIN_DISTANCE_M))


class PathLossModel:
    """One log-distance line by least squares, optionally with a ridge-penalized gain for each anchor."""

    def __init__(self, senders, anchors, rssi_dbm, fit_gains):
        """Without any link, the model is a CC2420 indoors. If `senders is anchors`, a gain applies at both ends."""
        sender, anchor = np.nonzero(np.isfinite(rssi_dbm))
        if not len(sender):
            self.rssi_at_1m, self.slope, self.gains = -45.0, -27.0, 0.0
            return
        design = np.column_stack([np.ones(len(sender)), compute_log_distances(senders, anchors)[sender, anchor]])
        if fit_gains:
            identity = np.eye(len(anchors))
            design = np.column_stack([design, identity[anchor] + (identity[sender] if senders is anchors else 0)])
        ridge = np.diag([0, 0] + [3.0] * (design.shape[1] - 2))
        weights = np.linalg.solve(design.T @ design + ridge, design.T @ rssi_dbm[sender, anchor])
        self.rssi_at_1m, self.slope, self.gains = weights[0], weights[1], weights[2:] if fit_gains else 0.0

    def predict_rssi(self, positions, anchors):
        return self.rssi_at_1m + self.gains + self.slope * compute_log_distances(positions, anchors)

    def estimate_ranges(self, rssi_dbm):
        return 10 ** ((rssi_dbm - self.gains - self.rssi_at_1m) / self.slope)


def locate_by_centroid(anchors, ranges):
    """The centroid weighted by inverse square range: the default locator of ESPresense-companion."""
    weights = np.nan_to_num(ranges**-2.0)
    return weights @ anchors[:, :2] / weights.sum(axis=1, keepdims=True)


def locate_by_nelder_mead(anchors, ranges, bounds, height):
    """Rank-weighted least squares on ranges with a free scale: the other locator of ESPresense-companion."""

    def locate_target(target_ranges):
        order = np.argsort(target_ranges)[: np.isfinite(target_ranges).sum()]
        nearest_anchors, distances = anchors[order], target_ranges[order]
        weights = np.exp(-(np.linspace(0, 1, len(distances)) ** 2) / (2 * 0.3**2))

        def compute_cost(parameters):
            x, y, scale = parameters
            residuals = scale * np.linalg.norm(nearest_anchors - [x, y, height], axis=1) - distances
            return weights @ residuals**2 / weights.sum() + 25 * (1 - scale) ** 2

        limits = [(bounds[0], bounds[2]), (bounds[1], bounds[3]), (0.5, 1.5)]
        start = [*nearest_anchors[:2, :2].mean(axis=0), 1]
        return minimize(compute_cost, start, method="Nelder-Mead", bounds=limits).x[:2]

    return np.array([locate_target(row) for row in ranges])


def locate_by_lirecoful(anchors, anchor_rssi_dbm, rssi_dbm, cells):
    """Vanheel et al.: regress log distance on RSSI for each anchor, and maximize the product of t densities."""
    anchor_log_distances = compute_log_distances(anchors, anchors)
    cell_log_distances = compute_log_distances(anchors, cells)
    slope, intercept, standard_error, degrees_of_freedom = np.full((4, len(anchors)), np.nan)
    for anchor, row in enumerate(anchor_rssi_dbm):
        x, y = row[np.isfinite(row)], anchor_log_distances[anchor, np.isfinite(row)]
        if len(x) >= 4 and np.ptp(x) > 0:
            slope[anchor], intercept[anchor] = np.polyfit(x, y, 1)
            degrees_of_freedom[anchor] = len(x) - 2
            residuals = y - slope[anchor] * x - intercept[anchor]
            standard_error[anchor] = np.sqrt(residuals @ residuals / degrees_of_freedom[anchor])
    fixes = []
    for log_ranges in rssi_dbm * slope + intercept:
        used = np.isfinite(log_ranges) & (slope < 0)
        t = (cell_log_distances[used] - log_ranges[used, None]) / standard_error[used, None]
        cost = (degrees_of_freedom[used] + 1) @ np.log1p(t**2 / degrees_of_freedom[used, None])
        fixes.append(cells[cost.argmin(), :2])
    return np.array(fixes)


def locate_cooperatively(anchors, ranges, target_ranges, start_xy, bounds, height):
    """Patwari et al.: least squares on log range over every link, those between targets included."""
    log_ranges = np.log(np.hstack([ranges, target_ranges]))
    weights = np.isfinite(log_ranges) * np.r_[np.ones(len(anchors)), np.full(len(start_xy), 0.5)]
    log_ranges = np.nan_to_num(log_ranges)

    def compute_cost_and_gradient(flat_xy):
        targets = np.column_stack([flat_xy.reshape(-1, 2), np.full(len(start_xy), height)])
        offsets = targets[:, None] - np.vstack([anchors, targets])[None]
        squared_distances = (offsets**2).sum(axis=2) + MIN_DISTANCE_M**2
        residuals = 0.5 * np.log(squared_distances) - log_ranges
        link_gradients = (2 * weights * residuals / squared_distances)[..., None] * offsets[..., :2]
        gradient = link_gradients.sum(axis=1) - link_gradients[:, len(anchors) :].sum(axis=0)
        return (weights * residuals**2).sum(), gradient.ravel()

    limits = [(bounds[0], bounds[2]), (bounds[1], bounds[3])] * len(start_xy)
    result = minimize(compute_cost_and_gradient, start_xy.ravel(), jac=True, method="L-BFGS-B", bounds=limits)
    return result.x.reshape(-1, 2)


def locate_by_fingerprints(survey_points, fingerprints, rssi_dbm, neighbour_count=4):
    """The mean of the survey points whose RSSI vectors are nearest (k nearest neighbours)."""
    squared_distances = np.nansum((fingerprints[None] - rssi_dbm[:, None]) ** 2, axis=2)
    return survey_points[np.argsort(squared_distances, axis=1)[:, :neighbour_count], :2].mean(axis=1)


def locate_by_gaussian_process(anchors, survey_points, fingerprints, rssi_dbm, cells):
    """After Ferris et al.: krige each anchor's residuals from path loss, and take the posterior mean on that map."""
    model = PathLossModel(survey_points, anchors, fingerprints, fit_gains=True)
    survey_residuals = fingerprints - model.predict_rssi(survey_points, anchors)
    variance, survey_residuals = np.nanvar(survey_residuals), np.nan_to_num(survey_residuals)
    survey_distances = cdist(survey_points, survey_points)

    def build_kernel(length, signal_fraction):
        noise = (1 - signal_fraction) * np.eye(len(survey_points))
        return signal_fraction * np.exp(-survey_distances / length) + noise

    def compute_deviance(hyperparameters):
        covariance = variance * build_kernel(*hyperparameters)
        quadratic_form = np.sum(survey_residuals * np.linalg.solve(covariance, survey_residuals))
        return quadratic_form + len(anchors) * np.linalg.slogdet(covariance).logabsdet

    lengths = survey_distances.max() / np.array([4, 8, 16, 32])
    candidates = [(length, fraction) for length in lengths for fraction in (0.1, 0.3, 0.5, 0.7, 0.9)]
    length, signal_fraction = min(candidates, key=compute_deviance)
    cross_kernel = signal_fraction * np.exp(-cdist(cells, survey_points) / length)
    kriging_weights = np.linalg.solve(build_kernel(length, signal_fraction), cross_kernel.T).T
    mean = model.predict_rssi(cells, anchors) + kriging_weights @ survey_residuals
    cell_variance = variance * (1 - (kriging_weights * cross_kernel).sum(axis=1))
    fixes = []
    for row in rssi_dbm:
        residuals = (row - mean)[:, np.isfinite(row)]
        residuals -= 0.8 * residuals.mean(axis=1, keepdims=True)  # the common offset is mostly the tag's gain
        deviance = (residuals**2).sum(axis=1) / cell_variance + residuals.shape[1] * np.log(cell_variance)
        weights = np.exp((deviance.min() - deviance) / 2)
        fixes.append(weights @ cells[:, :2] / weights.sum())
    return np.array(fixes)


def select_by_matching_pursuit(atoms, power, emitter_count):
    """Orthogonal matching pursuit, given the true count. Return indices of the columns of `atoms`."""
    unit_atoms, selected, residual = atoms / np.linalg.norm(atoms, axis=0), [], power
    for _ in range(emitter_count):
        selected.append(int(np.abs(residual @ unit_atoms).argmax()))
        residual = power - unit_atoms[:, selected] @ np.linalg.lstsq(unit_atoms[:, selected], power)[0]
    return selected
