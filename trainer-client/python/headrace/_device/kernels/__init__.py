"""The Triton source. `tiles.decode_tiles` is the one kernel, and the rest are its functions.

Triton reads annotations as part of a function's signature, so these files have no others.
"""
