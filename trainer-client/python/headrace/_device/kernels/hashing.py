"""`transform/src/ops/hash.rs` for the device. Ids are uint64, whose arithmetic wraps."""

import triton
import triton.language as tl

_K = tl.constexpr(0x9DDFEA08EB382D69)


@triton.jit
def mix(ids, salt):
    """TorchArrow's `sigrid_hash`, before its remainder."""
    k = (ids << 21) - ids - 1
    k = (k ^ (k >> 24)) * 265
    k = (k ^ (k >> 14)) * 21
    k = k ^ (k >> 28)
    k = k + (k << 31)
    a = (k ^ salt) * _K
    b = (salt ^ a ^ (a >> 47)) * _K
    return (b ^ (b >> 47)) * _K


@triton.jit
def signed_remainder(ids, divisor):
    """Of ids read as signed, but never negative. `divisor` is from 1 to 2^63 - 1."""
    sign = (ids.to(tl.int64) >> 63).to(tl.uint64)
    return (((ids ^ sign) % divisor) ^ sign) + (divisor & sign)
