"""The kernel: each of its programs makes one feature of one tile, from pages to a batch's arrays.

The host has counted each tile's ids, so no program needs another's result, and one launch does all.
"""

import triton
import triton.language as tl

from headrace._device import records
from headrace._device.kernels.hashing import mix
from headrace._device.kernels.inputs import find_items, kept, read_values, read_weights
from headrace._device.kernels.instructions import run
from headrace._device.kernels.logarithms import as_float
from headrace._device.kernels.memory import bounded, is_within, record, uint32

_FORMAT = tl.constexpr(records.FORMAT)
_ROWS = tl.constexpr(records.TILE_ROWS)
_STEP_WORDS = tl.constexpr(len(records.Step))
_TILE_WORDS = tl.constexpr(len(records.Tile))
_FEATURE_WORDS = tl.constexpr(len(records.Feature))
_INPUT_WORDS = tl.constexpr(len(records.Input))
_MOST_INPUTS = tl.constexpr(4)

_LABEL = tl.constexpr(0)
_DENSE = tl.constexpr(1)
_SPARSE = tl.constexpr(3)

_SIGNED = tl.constexpr(0)
_UNSIGNED = tl.constexpr(1)

_INFINITY = tl.constexpr(0x7F800000)
_NAN = tl.constexpr(0x7FC00000)


# Triton would compile the kernel anew whenever a number became 1, or a multiple of 16.
@triton.jit(
    do_not_specialize=[
        *("word_count", "program_count", "first_step", "steps", "rows", "ids"),
        *("label_columns", "dense_columns", "sample_columns", "keys", "id_words", "weight_count"),
    ]
)
def decode_tiles(
    words,
    program_words,
    secret,
    labels,
    label_mask,
    dense,
    sample_weights,
    lengths,
    offsets,
    values,
    weights,
    word_count: tl.int64,
    program_count: tl.int64,
    first_step: tl.int64,
    steps: tl.int64,
    rows: tl.int64,
    ids: tl.int64,
    label_columns: tl.int64,
    dense_columns: tl.int64,
    sample_columns: tl.int64,
    keys: tl.int64,
    id_words: tl.int64,
    weight_count: tl.int64,
):
    """Writes the arrays of `steps` steps from `first_step`, which have `rows` rows and `ids` ids.

    In each output one step follows another. The numbers give the outputs' sizes, and so bound every
    store. `values` points to int32, of which an id takes `id_words`.

    The grid is (tiles, features, shares). The shares of a tile divide long lists among them.
    """
    memory = (words, word_count.to(tl.int64))
    program = (program_words, program_count.to(tl.int64))
    rows, ids = rows.to(tl.int64), ids.to(tl.int64)

    steps_at = tl.load(words + records.Header.steps_at)
    first = record(memory, steps_at, first_step, _STEP_WORDS)
    tile_index = tl.load(first + records.Step.first_tile) + tl.program_id(0)
    tile = record(memory, tl.load(words + records.Header.tiles_at), tile_index, _TILE_WORDS)
    step_index = tl.load(tile + records.Tile.step)
    step = record(memory, steps_at, step_index, _STEP_WORDS)
    feature = _feature_of(memory, tile)
    target = tl.load(feature + records.Feature.target)
    column = tl.load(feature + records.Feature.column)
    step_start = tl.load(step + records.Step.first_row) - tl.load(first + records.Step.first_row)
    step_row = tl.load(tile + records.Tile.step_row)

    lane = tl.arange(0, _ROWS).to(tl.int64)
    # Naming the format here also makes it part of the key of Triton's cache.
    is_known = tl.load(words + records.Header.format) == _FORMAT
    is_row = is_known & (lane < tl.load(tile + records.Tile.rows))
    if target == _SPARSE:
        counts = _count_ids(memory, tile, feature, lane, is_row)
    else:
        counts = tl.where(is_row, tl.load(feature + records.Feature.width), 0)
    counts = counts.to(tl.int32)
    ends = tl.cumsum(counts, 0)

    # Where the tile's ids go in `values`, and the most items that it may write.
    tile_start = tl.full((), 0, tl.int64)
    room = rows * (dense_columns + label_columns + sample_columns)
    if target == _SPARSE:
        entry = 2 * (tile_index * keys + column)
        tile_ids_at = tl.load(words + records.Header.tile_ids_at)
        in_step = uint32(memory, tile_ids_at, entry, is_known)
        room = tl.minimum(uint32(memory, tile_ids_at, entry + 1, is_known), ids)
        tile_start = tl.load(step + records.Step.first_id) - tl.load(first + records.Step.first_id)
        tile_start += in_step
        if tl.program_id(2) == 0:
            at = step_start * keys + column * tl.load(step + records.Step.rows) + step_row + lane
            tl.store(lengths + at, counts, mask=is_row & is_within(at, rows * keys))
            # A step has one offset more than it has lengths: the 0 that comes first.
            at += step_index - first_step
            fits = is_row & is_within(at, rows * keys + steps - 1)
            tl.store(offsets + at + 1, in_step.to(tl.int32) + ends, mask=fits)
            tl.store(offsets + at, 0, mask=fits & (column == 0) & (step_row + lane == 0))

    # With at most one item a row, a lane takes a row. Otherwise it takes an item, and finds its row.
    longest = tl.max(counts, 0)
    total = bounded(tl.sum(counts.to(tl.int64), 0), 0, room)
    are_even = total == longest * tl.load(tile + records.Tile.rows)
    turn = tl.program_id(2).to(tl.int64)
    while turn * _ROWS < total:
        if longest > 1:
            place = turn * _ROWS + lane
            if are_even:
                found = place.to(tl.int32) // longest
                row_start = found * longest
            else:
                found = _find_rows(ends, place.to(tl.int32))
                row_start = tl.gather(ends - counts, found, 0)
            row, nth = found.to(tl.int64), place - row_start
            is_item = place < total
        else:
            place = (ends - counts).to(tl.int64)
            row, nth = lane, tl.full(lane.shape, 0, tl.int64)
            is_item = (counts > 0) & (place < total)
        x, is_null, item = _compute(memory, program, secret, tile, feature, row, nth, is_item)

        if target == _SPARSE:
            at = tile_start + place
            _store_ids(values, id_words, at, x, is_item & is_within(at, ids))
            if weight_count > 0:
                weight = read_weights(memory, _input_of(memory, feature, 0), item, is_item)
                tl.store(weights + at, weight, mask=is_item & is_within(at, weight_count))
        else:
            # Floats are chosen and stored by their bits, since a GPU has a NaN of its own.
            rounded = _round(x, tl.load(feature + records.Feature.result))
            size = rounded & 0x7FFFFFFF
            line = step_start + step_row + row
            if target == _DENSE:
                at = line * dense_columns + column + nth
                rounded = tl.where(is_null | (size >= _INFINITY), 0, rounded)
                _store_bits(dense, at, rounded, is_item & is_within(at, rows * dense_columns))
            elif target == _LABEL:
                at = line * label_columns + column
                is_item = is_item & is_within(at, rows * label_columns)
                is_missing = is_null | (size > _INFINITY)
                _store_bits(labels, at, tl.where(is_missing, _NAN, rounded), is_item)
                tl.store(label_mask + at, is_missing == 0, mask=is_item)
            else:
                is_item = is_item & is_within(line, rows * sample_columns)
                _store_bits(sample_weights, line, rounded, is_item)
        turn += tl.num_programs(2)


@triton.jit
def _feature_of(memory, tile):
    header = memory[0]
    index = tl.load(tile + records.Tile.part) * tl.load(header + records.Header.features)
    features_at = tl.load(header + records.Header.features_at)
    return record(memory, features_at, index + tl.program_id(1), _FEATURE_WORDS)


@triton.jit
def _input_of(memory, feature, nth):
    index = tl.load(feature + records.Feature.first_input) + nth
    return record(memory, tl.load(memory[0] + records.Header.inputs_at), index, _INPUT_WORDS)


@triton.jit
def _count_inputs(feature):
    return bounded(tl.load(feature + records.Feature.inputs), 1, _MOST_INPUTS).to(tl.int32)


@triton.jit
def _count_combinations(memory, tile, feature, row, mask):
    """The product of the inputs' numbers of items."""
    product = tl.full(row.shape, 1, tl.int64)
    inputs = _count_inputs(feature)
    index = 0
    while index < inputs:
        source = _input_of(memory, feature, index)
        _, count = find_items(memory, tile, source, row, mask)
        product *= tl.maximum(count, tl.load(source + records.Input.fills))
        index += 1
    return product


@triton.jit
def _count_ids(memory, tile, feature, row, mask):
    product = _count_combinations(memory, tile, feature, row, mask)
    _, count = kept(product, tl.load(feature + records.Feature.keep))
    return tl.where(mask, tl.maximum(count, tl.load(feature + records.Feature.fills)), 0)


@triton.jit
def _find_rows(ends, place):
    """For each place among a tile's items, how many rows end at or before it."""
    row = tl.full(place.shape, 0, tl.int32)
    half = _ROWS // 2
    while half > 0:
        row = tl.where(tl.gather(ends, row + (half - 1), 0) <= place, row + half, row)
        half = half // 2
    return row


@triton.jit
def _compute(memory, program, secret, tile, feature, row, nth, mask):
    """Item `nth` of each row: its bits, whether it is null, and its item of the first input."""
    inputs, keep = _count_inputs(feature), tl.load(feature + records.Feature.keep)
    # How many combinations the inputs that are yet to be read make.
    left = tl.full(row.shape, 1, tl.int64)
    if (inputs > 1) | (keep < 0):
        left = _count_combinations(memory, tile, feature, row, mask)
        passed_over, _ = kept(left, keep)
        nth += passed_over

    x = tl.full(row.shape, 0, tl.uint64)
    is_null = tl.full(row.shape, 0, tl.int1)
    first_item = row
    index = 0
    while index < inputs:
        source = _input_of(memory, feature, index)
        item, count = find_items(memory, tile, source, row, mask)
        if index + 1 < inputs:
            left = tl.maximum(left // tl.maximum(count, 1), 1)
            item += nth // left
            nth = nth % left
        else:
            item += nth
        value, lacks_value = run(
            program,
            tl.load(source + records.Input.first_instruction),
            tl.load(source + records.Input.instructions),
            read_values(memory, secret, source, item, mask & (count > 0)),
            count == 0,
        )
        if index == 0:
            x, first_item = value, tl.where(count > 0, item, -1)
        else:
            x = mix(value, x)
        is_null = is_null | lacks_value
        index += 1

    first_instruction = tl.load(feature + records.Feature.first_instruction)
    instructions = tl.load(feature + records.Feature.instructions)
    x, is_null = run(program, first_instruction, instructions, x, is_null)
    return x, is_null, first_item


@triton.jit
def _round(x, register):
    """The bits of the nearest float32. An integer that went through float64 would round twice."""
    if register == _SIGNED:
        nearest = x.to(tl.int64).to(tl.float32)
    elif register == _UNSIGNED:
        nearest = x.to(tl.float32)
    else:
        nearest = as_float(x).to(tl.float32)
    return nearest.to(tl.int32, bitcast=True)


@triton.jit
def _store_bits(floats, at, rounded, mask):
    tl.store(floats.to(tl.pointer_type(tl.int32)) + at, rounded, mask=mask)


@triton.jit
def _store_ids(values, id_words, at, x, mask):
    if id_words == 2:
        tl.store(values.to(tl.pointer_type(tl.int64)) + at, x.to(tl.int64), mask=mask)
    else:
        tl.store(values + at, x.to(tl.int32), mask=mask)
