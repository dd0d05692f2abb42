"""The propagation model: its basis functions, its Bayesian regression, and its predictions."""
