"""Self-calibration: learn the propagation model from tags at unknown positions, by expectation maximization."""
