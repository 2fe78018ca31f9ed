"""XXH3's 64-bit hash with no seed, which gives a string its id. It is not cryptography.

`texts` is a tuple: the memory, the bit at which each text starts, and an alphabet. An alphabet is
whether characters take four bits, and the two words of characters that they then stand for.
`secret` points to `secret_words()`.
"""

import triton
import triton.language as tl

from headrace._device.kernels.memory import bits

_SECRET = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671f"
    "cb79e64eccc0e578825ad07dccff7221b8084674f743248ee03590e6813a264c"
    "3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364"
    "eac5ac8334d3ebc3c581a0fffa1363eb170ddd51b7f0da49d316552629d4689e"
    "2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)
_FIRST_SUMS = (
    0xC2B2AE3D,
    0x9E3779B185EBCA87,
    0xC2B2AE3D27D4EB4F,
    0x165667B19E3779F9,
    0x85EBCA77C2B2AE63,
    0x85EBCA77,
    0x27D4EB2F165667C5,
    0x9E3779B1,
)
_FIRST_SUMS_AT = tl.constexpr(len(_SECRET))
_PRIME_1, _PRIME_2, _PRIME_3 = map(tl.constexpr, _FIRST_SUMS[1:4])
_PRIME_32 = tl.constexpr(_FIRST_SUMS[7])


def secret_words() -> list[int]:
    """As int64: the word that starts at each byte of the secret, and a long text's first sums."""
    words = [_SECRET[at : at + 8] for at in range(len(_SECRET))]
    words += [first.to_bytes(8, "little") for first in _FIRST_SUMS]
    return [int.from_bytes(word, "little", signed=True) for word in words]


@triton.jit
def xxh3(texts, lengths, secret):
    """A tile pays only for the kinds of length up to its longest text's."""
    longest = tl.max(lengths, 0)
    head = _characters(texts, 0, lengths > 0)
    hashes = _up_to_8(head, lengths.to(tl.uint64), secret)
    if longest > 8:
        hashes = tl.where(lengths > 8, _up_to_16(texts, head, lengths, secret), hashes)
    if longest > 16:
        hashes = tl.where(lengths > 16, _up_to_128(texts, lengths, longest, secret), hashes)
    if longest > 128:
        hashes = tl.where(lengths > 128, _up_to_240(texts, lengths, secret), hashes)
    if longest > 240:
        hashes = tl.where(lengths > 240, _long(texts, lengths, longest, secret), hashes)
    return hashes


@triton.jit
def _characters(texts, at, mask):
    """The eight characters from `at`, which is even if they are digits."""
    memory, first_bit, alphabet = texts
    are_digits, low, high = alphabet
    if are_digits:
        digits = bits(memory, first_bit + at * 4, 32, mask)
        eight = tl.full(digits.shape, 0, tl.uint64)
        for place in tl.static_range(8):
            digit = (digits >> (4 * (place ^ 1))) & 15
            character = (tl.where(digit < 8, low, high) >> ((digit & 7) << 3)) & 255
            eight = eight | (character << (8 * place))
    else:
        eight = _bytes(texts, at, mask)
    return eight


@triton.jit
def _bytes(texts, at, mask):
    """`_characters` for texts that are too long to be digits."""
    return bits(texts[0], texts[1] + at * 8, 64, mask)


@triton.jit
def _key(secret, at):
    return tl.load(secret + at).to(tl.uint64)


@triton.jit
def _fold(a, b):
    return (a * b) ^ tl.umulhi(a, b)


@triton.jit
def _mix_16(first, second, secret, at):
    return _fold(first ^ _key(secret, at), second ^ _key(secret, at + 8))


@triton.jit
def _avalanche(x):
    x = (x ^ (x >> 37)) * 0x165667919E3779F9
    return x ^ (x >> 32)


@triton.jit
def _up_to_8(head, lengths, secret):
    middle = (head >> (((lengths >> 1) & 7) << 3)) & 255
    last = (head >> (((lengths - 1) & 7) << 3)) & 255
    x = ((head & 255) << 16) | (middle << 24) | last | (lengths << 8)
    x = x ^ ((_key(secret, 0) ^ _key(secret, 4)) & 0xFFFFFFFF)
    x = tl.where(lengths == 0, _key(secret, 56) ^ _key(secret, 64), x)
    x = (x ^ (x >> 33)) * _PRIME_2
    x = (x ^ (x >> 29)) * _PRIME_3

    tail = (head >> (((lengths - 4) & 7) << 3)) & 0xFFFFFFFF
    y = (tail + (head << 32)) ^ (_key(secret, 8) ^ _key(secret, 16))
    y = (y ^ ((y << 49) | (y >> 15)) ^ ((y << 24) | (y >> 40))) * 0x9FB21C651E98DF25
    y = (y ^ ((y >> 35) + lengths)) * 0x9FB21C651E98DF25
    return tl.where(lengths < 4, x ^ (x >> 32), y ^ (y >> 28))


@triton.jit
def _up_to_16(texts, head, lengths, secret):
    low = head ^ (_key(secret, 24) ^ _key(secret, 32))
    high = _characters(texts, lengths - 8, lengths > 8) ^ (_key(secret, 40) ^ _key(secret, 48))
    swapped = ((low & 0x00FF00FF00FF00FF) << 8) | ((low >> 8) & 0x00FF00FF00FF00FF)
    swapped = ((swapped & 0x0000FFFF0000FFFF) << 16) | ((swapped >> 16) & 0x0000FFFF0000FFFF)
    swapped = (swapped << 32) | (swapped >> 32)
    return _avalanche(lengths.to(tl.uint64) + swapped + high + _fold(low, high))


@triton.jit
def _up_to_128(texts, lengths, longest, secret):
    """Takes 16 bytes at a time, from the front and the back by turns."""
    total = lengths.to(tl.uint64) * _PRIME_1
    turn = 0
    while (turn >> 1) * 32 < tl.minimum(longest, 128):
        inset = (turn >> 1) * 16
        at = tl.where((turn & 1) == 0, inset, lengths - 16 - inset)
        takes_part = (lengths > 16) & (lengths > 2 * inset)
        first, second = _characters(texts, at, takes_part), _characters(texts, at + 8, takes_part)
        total += tl.where(takes_part, _mix_16(first, second, secret, turn * 16), 0)
        turn += 1
    return _avalanche(total)


@triton.jit
def _up_to_240(texts, lengths, secret):
    """Takes each whole 16 bytes, and in the last turn the last 16."""
    total = lengths.to(tl.uint64) * _PRIME_1
    for turn in range(16):
        if turn == 8:
            total = _avalanche(total)
        at = tl.where(turn == 15, lengths - 16, turn * 16)
        key_at = tl.where(turn < 8, turn * 16, tl.where(turn == 15, 119, turn * 16 - 125))
        takes_part = (lengths > 128) & (at + 16 <= lengths)
        first, second = _bytes(texts, at, takes_part), _bytes(texts, at + 8, takes_part)
        total += tl.where(takes_part, _mix_16(first, second, secret, key_at), 0)
    return _avalanche(total)


@triton.jit
def _long(texts, lengths, longest, secret):
    """XXH3 keeps eight sums over stripes of 64 bytes. Only pairs of them meet before the end, so
    one pair is finished at a time, which takes a quarter of the registers."""
    is_long = lengths > 240
    stripes = (lengths - 1) >> 6
    total = lengths.to(tl.uint64) * _PRIME_1
    for pair in range(4):
        at = pair * 16
        a = tl.broadcast_to(_key(secret, _FIRST_SUMS_AT + 2 * pair), lengths.shape)
        b = tl.broadcast_to(_key(secret, _FIRST_SUMS_AT + 2 * pair + 1), lengths.shape)
        stripe = tl.full((), 0, tl.int64)
        while stripe < (longest - 1) >> 6:
            has_it = is_long & (stripe < stripes)
            a, b = _accumulate(
                a, b, texts, stripe * 64 + at, secret + (stripe & 15) * 8 + at, has_it
            )
            if (stripe & 15) == 15:
                a = tl.where(has_it, (a ^ (a >> 47) ^ _key(secret, 128 + at)) * _PRIME_32, a)
                b = tl.where(has_it, (b ^ (b >> 47) ^ _key(secret, 136 + at)) * _PRIME_32, b)
            stripe += 1
        a, b = _accumulate(a, b, texts, lengths - 64 + at, secret + 121 + at, is_long)
        total += _mix_16(a, b, secret, 11 + at)
    return _avalanche(total)


@triton.jit
def _accumulate(a, b, texts, at, keys, mask):
    first, second = _bytes(texts, at, mask), _bytes(texts, at + 8, mask)
    x, y = first ^ _key(keys, 0), second ^ _key(keys, 8)
    a = tl.where(mask, a + second + (x & 0xFFFFFFFF) * (x >> 32), a)
    b = tl.where(mask, b + first + (y & 0xFFFFFFFF) * (y >> 32), b)
    return a, b
