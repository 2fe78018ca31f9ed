"""Headrace beside its peers, on the same rows in one run. docs/performance.md has the method."""
