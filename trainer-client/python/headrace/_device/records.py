"""The tables of a hand-over, which `transform/src/device/handover/format.rs` defines and explains.

Each name here gives the place of every field in a row of int64, as in `row[Tile.step]`.
"""

from collections import namedtuple
from typing import Any

FORMAT = 1
TILE_ROWS = 1024


def _places(name: str, fields: str) -> Any:
    names = fields.split()
    return namedtuple(name, names)(*range(len(names)))


Header = _places(
    "Header",
    """format bytes steps tiles parts features labels dense_columns sparse_features id_bytes
    is_weighted is_sampled rows ids steps_at key_ids_at tiles_at tile_ids_at features_at inputs_at
    inputs""",
)
Step = _places(
    "Step",
    """rows ids first_row first_id first_tile tiles shared_groups shared_ids shared_values_at
    shared_lengths_at shared_weights_at shared_inverse_at""",
)
Tile = _places("Tile", "step part rows step_row part_row rows_bit rows_width")
Feature = _places(
    "Feature",
    "target column width first_input inputs keep fills first_instruction instructions result",
)
Input = _places(
    "Input",
    """arranged rows lists_bit lists_width shape shape_rows length flags_at bases_at offsets_bit
    offsets_width items keys_bit keys_width kind entries values_bit values_width base
    text_offsets_at text_bytes alphabet_low alphabet_high weights_at keep fills first_instruction
    instructions""",
)
