"""Bayesian compressive sensing (BCS): count and locate several transmitters from the sum of their powers.

The model is y = theta s + n. Here s holds the transmit power in each of N grid cells and is sparse, theta is the M x N
attenuation from cells to sensors, and n is white Gaussian noise of unknown variance. Equation and algorithm numbers in
these modules refer to "Adaptive Localization in Wireless Sensor Network through Bayesian Compressive Sensing".

`solver` applies the method to identified tags, and `motefix.emitters` to channel energy on a calibrated site.
"""

lazy from motefix.solvers.bcs.adaptive import AdaptiveResult, AdaptiveRound, StoppingCondition, localize_adaptively
lazy from motefix.solvers.bcs.grid import Grid
lazy from motefix.solvers.bcs.recovery import Recovery, RecoveryMethod, energy_threshold, recover

__all__ = [
    "AdaptiveResult",
    "AdaptiveRound",
    "Grid",
    "Recovery",
    "RecoveryMethod",
    "StoppingCondition",
    "energy_threshold",
    "localize_adaptively",
    "recover",
]
