"""One module for each system that `peers.py` measures. Each has two slots unless a workload needs more."""
