"""Print fastrvm's CPU seconds per sparse recovery, for the .npz problem on standard input.

fastrvm has no build for Python 3.15, so `make bench` runs this script in a Python 3.14 environment.
"""

import io
import sys
import time

import numpy as np
from fastrvm import _sparsebayes_bindings as sparse_bayes  # the public classes accept only square kernels

if __name__ == "__main__":
    problem = np.load(io.BytesIO(sys.stdin.buffer.read()))
    sensing_matrix, measurements = problem["sensing_matrix"], problem["measurements"]
    start = time.process_time()
    for measurement in measurements:
        options = 10_000, False, False, False, True, False, 0.1 * measurement.std()
        sparse_bayes.SparseBayes(sparse_bayes.Likelihood.Gaussian, *options).inference(sensing_matrix, measurement)
    print((time.process_time() - start) / len(measurements))
