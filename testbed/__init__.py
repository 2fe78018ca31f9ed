"""What surrounds Headrace in tests, demos and benchmarks. None of it ships with the product."""
