"""The prior on one channel's number of emitters, filtered over its scenes by a hidden Markov model.

Where every anchor receives every emitter, one scene says little about the count. But many changes, such as an emitter
that moves, leave the count as it is. The hidden state is the count and one of two modes:

    independent:  each scene's count is drawn from the base prior
    persistent:   it equals the previous scene's with `repeat_probability`, and is otherwise drawn from the base prior

So evidence of the count accumulates across scenes only on a channel whose counts have been repeating.
"""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class CountParameters:
    """Chosen on measured sites (benchmarks/emitter_constants.py)."""

    count_odds: tuple[float, ...] = (0.8, 0.9, 0.15, 0.7, 0.4)
    """The base prior's odds of a second to a fifth emitter, and of each further one."""
    repeat_probability: float = 0.9
    initial_persistent_probability: float = 0.1
    mode_switch_probability: float = 0.02
    """From one scene to the next, in either direction."""


PARAMETERS = CountParameters()


class CountPrior:
    """The forward filter of counts from 1 to `max_emitters`."""

    def __init__(self, max_emitters: int) -> None:
        weights = np.cumprod(np.r_[1, np.take(PARAMETERS.count_odds, np.arange(max_emitters - 1), mode="clip")])
        self._base_prior = weights / weights.sum()
        persistent_probability = PARAMETERS.initial_persistent_probability
        self._joint_prior = np.outer([1 - persistent_probability, persistent_probability], self._base_prior)

    def get_probabilities(self) -> FloatArray:
        """Return the prior probability of each count in the current scene, with shape (max_emitters,)."""
        probabilities: FloatArray = self._joint_prior.sum(axis=0)
        return probabilities

    def add_scene(self, emitter_counts: IntArray) -> None:
        """Advance to the next scene, given samples of the current one's posterior count under `get_probabilities`."""
        posterior = np.bincount(emitter_counts - 1, minlength=len(self._base_prior)) / len(emitter_counts)
        switch, repeat = PARAMETERS.mode_switch_probability, PARAMETERS.repeat_probability
        persistent = np.array([switch, 1 - switch]) @ self._joint_prior * posterior / self.get_probabilities()
        self._joint_prior = np.outer([1 - persistent.sum(), (1 - repeat) * persistent.sum()], self._base_prior)
        self._joint_prior[1] += repeat * persistent
