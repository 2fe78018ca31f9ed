"""Every read of a hand-over or a program, kept within its buffer whatever the buffer holds.

A `memory` is a pair: a pointer to int64 words, and their number. What lies outside reads as 0.
"""

import triton
import triton.language as tl


@triton.jit
def is_within(index, count):
    """Whether `index` is from 0 to below `count`."""
    return (index >= 0) & (index < count)


@triton.jit
def bounded(x, low, high):
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit
def record(memory, at, index, WORDS: tl.constexpr):
    """Points to row `index` of the table at byte `at`. All `WORDS` of its fields may be loaded."""
    words, count = memory
    return words + bounded((at >> 3) + index * WORDS, 0, count - WORDS)


@triton.jit
def word(memory, index, mask):
    words, count = memory
    return tl.load(words + index, mask=mask & is_within(index, count), other=0)


@triton.jit
def bits(memory, bit, width, mask):
    """The uint64 of `width` bits, up to 64, that starts at any `bit`."""
    # A shift by 64 or more has no defined result on a GPU, so the long ones are made in two.
    shift = bit & 63
    low = word(memory, bit >> 6, mask).to(tl.uint64)
    high = word(memory, (bit >> 6) + 1, mask & (shift + width > 64)).to(tl.uint64)
    shift = shift.to(tl.uint64)
    joined = (low >> shift) | ((high << 1) << (63 - shift))
    spare = tl.cast((64 - width) & 63, tl.uint64)
    return tl.where(width > 0, (joined << spare) >> spare, 0)


@triton.jit
def number(memory, first_bit, width, index, mask):
    """Number `index` of a packed array, as an int64."""
    return bits(memory, first_bit + index * width, width, mask).to(tl.int64)


@triton.jit
def uint32(memory, at, index, mask):
    """Number `index` of the array at byte `at`, as an int64. No such number spans two words."""
    half = (at >> 2) + index
    return (word(memory, half >> 1, mask) >> ((half & 1) << 5)) & 0xFFFFFFFF


@triton.jit
def float32(low_bits):
    return low_bits.to(tl.int32).to(tl.float32, bitcast=True)
