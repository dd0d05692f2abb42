"""Comparison of solvers on the same input, against ground truth or by cross-validation of the reference points."""
