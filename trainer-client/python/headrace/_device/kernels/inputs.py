"""Finds a row's items in a column as the pages hold it, and unpacks their values.

`source` points to an `Input` record, and `tile` to a `Tile`. Each index is held to the count of
its array, so that a damaged one cannot even reach another column's values.
"""

import triton
import triton.language as tl

from headrace._device import records
from headrace._device.kernels.logarithms import as_bits
from headrace._device.kernels.memory import bits, bounded, float32, is_within, number, uint32, word
from headrace._device.kernels.xxh3 import xxh3

_FLAGGED = tl.constexpr(1)
_JAGGED = tl.constexpr(2)

_BITS = tl.constexpr(0)
_INT32 = tl.constexpr(1)
_FLOAT32 = tl.constexpr(2)
_TEXT = tl.constexpr(4)
_DIGITS = tl.constexpr(5)

_MOST_ITEMS = tl.constexpr(2**31 - 1)


@triton.jit
def kept(count, keep):
    """`first` and `last`: how many of `count` items to pass over, and how many to take."""
    taken = tl.where(keep == 0, count, tl.minimum(count, tl.abs(keep)))
    return tl.where(keep < 0, count - taken, 0), taken


@triton.jit
def find_items(memory, tile, source, row, mask):
    """The first item of each of the tile's rows `row`, and how many it has."""
    row = row + tl.load(tile + records.Tile.part_row)
    rows_bit = tl.load(tile + records.Tile.rows_bit)
    if (rows_bit >= 0) & (tl.load(source + records.Input.arranged) == 0):
        row = number(memory, rows_bit, tl.load(tile + records.Tile.rows_width), row, mask)
    mask = mask & is_within(row, tl.load(source + records.Input.rows))
    lists_bit = tl.load(source + records.Input.lists_bit)
    if lists_bit >= 0:
        row = number(memory, lists_bit, tl.load(source + records.Input.lists_width), row, mask)
        mask = mask & is_within(row, tl.load(source + records.Input.shape_rows))

    shape, length = tl.load(source + records.Input.shape), tl.load(source + records.Input.length)
    bases_at = tl.load(source + records.Input.bases_at)
    if shape == _FLAGGED:
        flags = word(memory, (tl.load(source + records.Input.flags_at) >> 3) + (row >> 6), mask)
        # The row's own flag becomes the top bit, and those after it fall off.
        flags = flags << (63 - (row & 63))
        start = (uint32(memory, bases_at, row >> 6, mask) + _count_ones(flags << 1)) * length
        count = tl.where(flags < 0, length, 0)
    elif shape == _JAGGED:
        start = _offset(memory, source, bases_at, row, mask)
        count = _offset(memory, source, bases_at, row + 1, mask) - start
    else:
        start = row * length
        count = tl.broadcast_to(length, row.shape)

    count = tl.where(mask, bounded(count, 0, _MOST_ITEMS), 0)
    keep = tl.load(source + records.Input.keep)
    if keep != 0:
        passed_over, count = kept(count, keep)
        start += passed_over
    return start, count


@triton.jit
def _offset(memory, source, bases_at, row, mask):
    first_bit = tl.load(source + records.Input.offsets_bit)
    width = tl.load(source + records.Input.offsets_width)
    return uint32(memory, bases_at, row >> 6, mask) + number(memory, first_bit, width, row, mask)


@triton.jit
def _count_ones(flags):
    x = flags.to(tl.uint64)
    x = x - ((x >> 1) & 0x5555555555555555)
    x = (x & 0x3333333333333333) + ((x >> 2) & 0x3333333333333333)
    x = (x + (x >> 4)) & 0x0F0F0F0F0F0F0F0F
    return ((x * 0x0101010101010101) >> 56).to(tl.int64)


@triton.jit
def read_values(memory, secret, source, item, mask):
    """The uint64 that each item starts its instructions with: an integer, a float64 or an XXH3."""
    mask = mask & is_within(item, tl.load(source + records.Input.items))
    entry = item
    keys_bit = tl.load(source + records.Input.keys_bit)
    if keys_bit >= 0:
        entry = number(memory, keys_bit, tl.load(source + records.Input.keys_width), item, mask)
    mask = mask & is_within(entry, tl.load(source + records.Input.entries))

    kind = tl.load(source + records.Input.kind)
    first_bit = tl.load(source + records.Input.values_bit)
    width = tl.load(source + records.Input.values_width)
    if (kind == _TEXT) | (kind == _DIGITS):
        x = _hash_texts(memory, secret, source, kind == _DIGITS, first_bit, width, entry, mask)
    else:
        x = bits(memory, first_bit + entry * width, width, mask)
        if kind == _BITS:
            x += tl.load(source + records.Input.base).to(tl.uint64)
        elif kind == _INT32:
            x = x.to(tl.int32).to(tl.int64).to(tl.uint64)
        elif kind == _FLOAT32:
            x = as_bits(float32(x).to(tl.float64))
    return x


@triton.jit
def _hash_texts(memory, secret, source, are_digits, first_bit, width, entry, mask):
    offsets_at = tl.load(source + records.Input.text_offsets_at)
    if offsets_at >= 0:
        start = uint32(memory, offsets_at, entry, mask)
        end = uint32(memory, offsets_at, entry + 1, mask)
        length = tl.minimum(end, tl.load(source + records.Input.text_bytes)) - start
    else:
        start = entry * width
        length = tl.broadcast_to(width, entry.shape)
    alphabet = (
        are_digits,
        tl.load(source + records.Input.alphabet_low).to(tl.uint64),
        tl.load(source + records.Input.alphabet_high).to(tl.uint64),
    )
    texts = (memory, first_bit + start * tl.where(are_digits, 4, 8), alphabet)
    return xxh3(texts, tl.where(mask, bounded(length, 0, memory[1] * 8), 0), secret)


@triton.jit
def read_weights(memory, source, item, mask):
    weights_at = tl.load(source + records.Input.weights_at)
    mask = mask & (weights_at >= 0) & is_within(item, tl.load(source + records.Input.items))
    return tl.where(mask, float32(uint32(memory, weights_at, item, mask)), 1.0)
