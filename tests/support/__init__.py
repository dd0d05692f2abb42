"""The harness and the input generators that tests and benchmarks share."""
