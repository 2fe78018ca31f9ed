"""`transform/src/ops/math.rs` for the device: the same float64 operations, in the same order.

IEEE 754 fixes the result of each, so the bits are the CPU's as long as the compiler fuses none of
them: see `launch.OPTIONS`. A NaN's sign and payload may differ, but no batch ever shows them.
"""

import math
import struct

import triton
import triton.language as tl


def _bits(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little")


_LN_2 = tl.constexpr(float.fromhex("0x1.62e42fefa39efp-1"))
_LN_2_HIGH = tl.constexpr(float.fromhex("0x1.62e42fee00000p-1"))
_LN_2_LOW = tl.constexpr(float.fromhex("0x1.a39ef35793c76p-33"))
_LOG2_E = tl.constexpr(float.fromhex("0x1.71547652b82fep+0"))
_ROUNDER = tl.constexpr(1.5 * 2.0**52)
_LOWEST = tl.constexpr(_bits(math.sqrt(0.5)))
_ONE = tl.constexpr(_bits(1.0))
_MANTISSA = tl.constexpr(2**52 - 1)
_TWO_TO_52 = tl.constexpr(2.0**52)
_LEAST_NORMAL = tl.constexpr(2.0**-1022)
_INFINITY = tl.constexpr(_bits(math.inf))
_NAN = tl.constexpr(0x7FF8 << 48)


@triton.jit
def as_float(bits):
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def as_bits(x):
    return x.to(tl.uint64, bitcast=True)


@triton.jit
def _exactly(value: tl.constexpr):
    """Triton rounds a bare literal to float32 where it is compared or assigned."""
    return tl.full((), value, tl.float64)


@triton.jit
def _with_bits(bits: tl.constexpr):
    return as_float(tl.full((), bits, tl.uint64))


@triton.jit
def clamp(x, low, high):
    """NaN stays NaN, and a zero keeps its sign."""
    x = tl.where(x < low, low, x)
    return tl.where(x > high, high, x)


@triton.jit
def _split(x):
    """Writes a positive, normal `x` as m * 2^k with m near 1. Returns m and the biased k."""
    shifted = as_bits(x) + (_ONE - _LOWEST)
    return as_float((shifted & _MANTISSA) + _LOWEST), shifted >> 52


@triton.jit
def _ln_near_one(f):
    s = f / (2.0 + f)
    z = s * s
    z2 = z * z
    low = (2.0 / 3.0 + z * (2.0 / 5.0)) + z2 * (2.0 / 7.0 + z * (2.0 / 9.0))
    high = (2.0 / 11.0 + z * (2.0 / 13.0)) + z2 * (2.0 / 15.0 + z * (2.0 / 17.0))
    return f - s * (f - z * (low + (z2 * z2) * high))


@triton.jit
def _ln_power_of_two(biased_k):
    return (biased_k.to(tl.int32) - 1023).to(tl.float64) * _LN_2


@triton.jit
def _with_limits(x, ordinary):
    """`ordinary` where ln(x) is finite."""
    infinity = _with_bits(_INFINITY)
    at_or_below_zero = tl.where(x == 0.0, 0.0 - infinity, _with_bits(_NAN))
    return tl.where(x > 0.0, tl.where(x < infinity, ordinary, x), at_or_below_zero)


@triton.jit
def ln(x):
    is_subnormal = x < _exactly(_LEAST_NORMAL)
    m, k = _split(tl.where(is_subnormal, x * _TWO_TO_52, x))
    scaling = tl.where(is_subnormal, _exactly(52.0 * _LN_2), _exactly(0.0))
    return _with_limits(x, _ln_power_of_two(k) + _ln_near_one(m - 1.0) - scaling)


@triton.jit
def ln_1p(x):
    total = 1.0 + x
    m, k = _split(total)
    # Put back what rounding the sum lost, scaled by 2^-k as the sum was.
    twice_scale = as_float((2047 - k) << 52)
    f = (m - 1.0) + (x - (total - 1.0)) * (0.5 * twice_scale)
    return _with_limits(total, _ln_power_of_two(k) + _ln_near_one(f))


@triton.jit
def exp_m1(x):
    bounded = tl.where(x < -64.0, _exactly(-64.0), x)
    rounded = bounded * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    r = (bounded - k * _LN_2_HIGH) - k * _LN_2_LOW
    series = tl.full(x.shape, 1.0, tl.float64)
    for term in tl.static_range(13, 1, -1):
        series = 1.0 + r * (1.0 / term) * series
    scale = as_float((as_bits(rounded) + 1023) << 52)
    return tl.where(x > 709.0, _with_bits(_INFINITY), scale * (r * series) + (scale - 1.0))
