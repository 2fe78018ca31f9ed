"""The device tests and the GPU benchmark, which run from a checkout or from `make dist-gpu`."""
