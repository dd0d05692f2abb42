"""The measured sites, the peers and the suites that benchmarks/accuracy.py scores."""
