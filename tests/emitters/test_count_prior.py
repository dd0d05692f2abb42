import numpy as np
import pytest

from motefix.emitters.count_prior import CountPrior

BASE_PROBABILITIES = CountPrior(8).get_probabilities()


def add_scene(prior, likelihoods):
    """Add a scene whose counts from 1 to 8 have `likelihoods`, and return its most probable count."""
    posterior = prior.get_probabilities() * likelihoods
    prior.add_scene(np.repeat(np.arange(1, 9), np.rint(10_000 * posterior / posterior.sum()).astype(int)))
    return 1 + posterior.argmax()


def compute_likelihoods(true_count, std):
    return np.exp(-0.5 * ((np.arange(1, 9) - true_count) / std) ** 2)


def test_weak_evidence_of_five_emitters_accumulates_across_scenes():
    prior = CountPrior(8)
    counts = [add_scene(prior, compute_likelihoods(5, 1.2)) for _ in range(12)]
    assert counts[0] == 3
    assert counts[-4:] == [5] * 4


def test_counts_that_do_not_repeat_leave_the_base_prior():
    prior = CountPrior(8)
    for true_count in [1, 3, 2, 1, 2, 3]:
        add_scene(prior, compute_likelihoods(true_count, 0.3))
    assert prior.get_probabilities() == pytest.approx(BASE_PROBABILITIES, abs=0.03)


def test_scenes_without_evidence_leave_the_base_prior():
    prior = CountPrior(8)
    for _ in range(50):
        add_scene(prior, np.ones(8))
    assert prior.get_probabilities() == pytest.approx(BASE_PROBABILITIES, abs=0.01)


def test_clear_evidence_overrides_a_count_that_has_long_repeated():
    prior = CountPrior(8)
    for _ in range(100):
        add_scene(prior, compute_likelihoods(1, 0.3))
    assert prior.get_probabilities()[0] == pytest.approx(0.9, abs=0.02)
    assert add_scene(prior, compute_likelihoods(2, 0.3)) == 2
