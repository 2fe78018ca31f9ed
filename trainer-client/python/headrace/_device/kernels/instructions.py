"""Runs a feature's operators, as the instructions that `transform/src/device/program.rs` lists.

All of a tile's values take the same branch, so reading the instructions as data costs little, and
one compiled kernel serves every job.
"""

import triton
import triton.language as tl

from headrace._device.kernels.hashing import mix, signed_remainder
from headrace._device.kernels.logarithms import as_bits, as_float, clamp, exp_m1, ln, ln_1p
from headrace._device.kernels.memory import bounded, record, word

INSTRUCTION_WORDS = tl.constexpr(5)

_FILL = tl.constexpr(1)
_SIGNED_TO_FLOAT = tl.constexpr(2)
_UNSIGNED_TO_FLOAT = tl.constexpr(3)
_CLAMP_SIGNED = tl.constexpr(4)
_CLAMP_UNSIGNED = tl.constexpr(5)
_CLAMP_FLOAT = tl.constexpr(6)
_LOG1P = tl.constexpr(7)
_LOG = tl.constexpr(8)
_ODDS = tl.constexpr(9)
_POWER = tl.constexpr(10)
_NORMALIZE = tl.constexpr(11)
_BUCKETIZE = tl.constexpr(12)
_MIX = tl.constexpr(13)
_MODULO_SIGNED = tl.constexpr(14)
_MODULO_UNSIGNED = tl.constexpr(15)
_LOOK_UP = tl.constexpr(16)


@triton.jit
def run(program, first, count, x, is_null):
    """Takes the uint64 bits `x` through `count` instructions, from the word `first`."""
    index = 0
    while index < tl.minimum(count, program[1] // INSTRUCTION_WORDS):
        instruction = record(program, first * 8, index, INSTRUCTION_WORDS)
        code = tl.load(instruction)
        a = tl.load(instruction + 1).to(tl.uint64)
        b = tl.load(instruction + 2).to(tl.uint64)
        if code == _FILL:
            x = tl.where(is_null, a, x)
            is_null = tl.full(x.shape, 0, tl.int1)
        elif code == _LOOK_UP:
            x = _look_up(program, instruction, x)
        elif (code >= _CLAMP_FLOAT) & (code <= _NORMALIZE):
            x = as_bits(_formula(code, as_float(a), as_float(b), as_float(x)))
        elif code == _BUCKETIZE:
            x = _count_below(program, a.to(tl.int64), b.to(tl.int64), as_float(x)).to(tl.uint64)
        else:
            x = _of_integers(code, a, b, x)
        index += 1
    return x, is_null


@triton.jit
def _of_integers(code, a, b, x):
    if code == _MIX:
        x = mix(x, a)
    elif code == _MODULO_SIGNED:
        x = signed_remainder(x, tl.maximum(a, 1))
    elif code == _MODULO_UNSIGNED:
        x = x % tl.maximum(a, 1)
    elif code == _SIGNED_TO_FLOAT:
        x = as_bits(x.to(tl.int64).to(tl.float64))
    elif code == _UNSIGNED_TO_FLOAT:
        x = as_bits(x.to(tl.float64))
    elif code == _CLAMP_SIGNED:
        x = bounded(x.to(tl.int64), a.to(tl.int64), b.to(tl.int64)).to(tl.uint64)
    elif code == _CLAMP_UNSIGNED:
        x = bounded(x, a, b)
    return x


@triton.jit
def _formula(code, a, b, x):
    if code == _CLAMP_FLOAT:
        x = clamp(x, a, b)
    elif code == _LOG1P:
        x = ln_1p(x)
    elif code == _LOG:
        x = ln(x + a)
    elif code == _ODDS:
        x = x / (1.0 - x)
    elif code == _POWER:
        x = exp_m1(a * x) / a
    elif code == _NORMALIZE:
        x = (x - a) / b
    return x


@triton.jit
def _count_below(program, first, count, x):
    """A binary search of `count` ascending words from `first`, which have the type of `x`."""
    below = tl.full(x.shape, 0, tl.int64)
    unsure = bounded(count, 0, program[1])
    while unsure > 0:
        half = (unsure + 1) >> 1
        probe = word(program, first + below + half - 1, below >= 0).to(x.dtype, bitcast=True)
        below = tl.where(probe < x, below + half, below)
        unsure -= half
    return below


@triton.jit
def _look_up(program, instruction, x):
    first, count = tl.load(instruction + 1), tl.load(instruction + 2)
    oov_buckets, default = tl.load(instruction + 3), tl.load(instruction + 4)
    ids = x.to(tl.int64)
    place = _count_below(program, first, count, ids)
    is_known = (place < count) & (word(program, first + place, place < count) == ids)
    unknown = tl.broadcast_to(default.to(tl.uint64), x.shape)
    if oov_buckets > 0:
        unknown = signed_remainder(mix(x, 0), oov_buckets.to(tl.uint64))
    return tl.where(is_known, word(program, first + count + place, is_known).to(tl.uint64), unknown)
