"""What jobs should give, computed from the documented definitions with none of Headrace's code."""

import numpy as np
import xxhash

K = np.uint64(0x9DDFEA08EB382D69)


def sigrid_hash(ids, buckets, salt=0):
    bits = [xxhash.xxh3_64_intdigest(x.encode()) if isinstance(x, str) else x % 2**64 for x in ids]
    return sigrid_mix(np.array(bits, np.uint64), salt).view(np.int64) % buckets


def sigrid_mix(x, salt):
    k = ~x + (x << 21)
    k ^= k >> 24
    k *= 265
    k ^= k >> 14
    k *= 21
    k ^= k >> 28
    k += k << 31
    a = (k ^ np.uint64(salt)) * K
    a ^= a >> 47
    b = (np.uint64(salt) ^ a) * K
    b ^= b >> 47
    return b * K
