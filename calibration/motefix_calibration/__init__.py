"""Radio propagation models, fitted to link statistics, and Bayesian inference with them: arrays in, models out."""
