"""The Triton source. `tiles.decode_tiles` is the one kernel, and the rest are its functions.

Triton reads annotations as part of a function's signature, so these files have no others. A loop whose
end is read from memory is a `while`, since Triton 3.6's interpreter cannot `range` over a tensor
with a recent NumPy.
"""
