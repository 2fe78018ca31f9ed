"""Decides, for each shard of the state, which rows a link must hold. In doubt, it holds them all."""

import logging
from collections.abc import Container, Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from headrace._checkpoints.contents import MODEL
from headrace.torch._embeddings import find_tables
from headrace.torch._shards import Shard, bytes_of
from headrace.torch._state import ShardKey
from headrace.torch._touched import Edits, FusedTables, PlainTables

_log = logging.getLogger("headrace")

# The smallest tables are compared with a copy at each snapshot, up to this size in all.
_COMPARED_BYTES = 16 << 20
# Of the others, this many rows each.
_SAMPLED_ROWS = 256
_EDITED = "it was changed outside its optimiser's step"


class Witness:
    """A copy of some rows, to notice writes through `.data` or NumPy, which PyTorch does not count."""

    def __init__(self, tensor: Tensor, is_whole: bool) -> None:
        self.place = _place(tensor)
        self._rows = None
        if not is_whole:
            # Ids of a vocabulary are most used at the start, so the sample is denser there.
            spread = torch.linspace(0, 1, _SAMPLED_ROWS, dtype=torch.float64, device="cpu") ** 3
            self._rows = (spread * (len(tensor) - 1)).long().to(tensor.device)
        self._copy = tensor.clone() if self._rows is None else tensor.index_select(0, self._rows)

    def agrees(self, tensor: Tensor, touched: Tensor) -> bool:
        """Whether only the `touched` rows, which are in order, differ from the last time."""
        if self._rows is None:
            now = tensor
            self._copy.index_copy_(0, touched, tensor.index_select(0, touched))
        else:
            now = tensor.index_select(0, self._rows)
            if len(touched):
                nearest = torch.searchsorted(touched, self._rows).clamp_(max=len(touched) - 1)
                is_touched = touched[nearest] == self._rows
                self._copy[is_touched] = now[is_touched]
        ours, theirs = bytes_of(self._copy), bytes_of(now)
        if len(ours) % 8 == 0 and theirs.storage_offset() % 8 == 0:
            ours, theirs = ours.view(torch.int64), theirs.view(torch.int64)  # eight times quicker
        return torch.equal(ours, theirs)


class Tracker:
    def __init__(self, model: Module, optimizers: Iterable[Optimizer]) -> None:
        self._edits = Edits()
        modules = {id(module): module for module in FusedTables.modules_in(model)}
        fused = [FusedTables(module, self._edits) for module in modules.values()]
        self._fused_addresses = {
            weight.data_ptr()
            for module in modules.values()
            for weight in module.split_embedding_weights()
        }
        plain = PlainTables(model, optimizers, self._fused_addresses, self._edits)
        self._sources: list[PlainTables | FusedTables] = [plain, *fused]
        self._table_names = {MODEL + key for key in find_tables(model)}
        self._witnesses: dict[ShardKey, Witness] = {}
        self._explained: set[tuple[str, str]] = set()

    def take(
        self, shards: Mapping[ShardKey, Shard], replicated: Container[ShardKey] = ()
    ) -> tuple[dict[ShardKey, Tensor], dict[str, str]]:
        """The rows that have changed since the last call. Shards that are left out must be saved
        whole; for those of embedding tables, the second result says why.

        `replicated` are the shards that other ranks hold too.
        """
        followed: dict[int, tuple[Tensor, Tensor, str | None]] = {}
        for table in (table for source in self._sources for table in source.tables()):
            rows, doubt = table.take()
            self._edits.check(table.tensors)
            for tensor in table.tensors:
                if len(tensor) == len(table.touched) and tensor.numel():
                    followed[tensor.data_ptr()] = (tensor, rows, doubt)
        changes, reasons, witnesses, compared = {}, {}, {}, 0
        for key, (live, _) in sorted(shards.items(), key=_weights_then_smallest):
            address = live.data_ptr()
            if address not in followed or _place(followed[address][0]) != _place(live):
                if key[0] in self._table_names:
                    reasons[key[0]] = "Headrace cannot follow the rows of this kind of table"
                continue
            _, rows, doubt = followed[address]
            if key in replicated and address in self._fused_addresses:
                doubt = "it is fused, and other ranks update copies of it"
            witness = self._witnesses.get(key)
            if doubt is None and witness is not None and witness.place == _place(live):
                if address in self._edits.addresses or not witness.agrees(live, rows):
                    doubt = _EDITED
                else:
                    changes[key] = rows
            is_compared = compared + live.nbytes <= _COMPARED_BYTES
            compared += live.nbytes if is_compared else 0
            if witness is None or key not in changes:
                witness = Witness(live, is_whole=is_compared)
            witnesses[key] = witness
            if doubt is not None and (key[0].startswith(MODEL) or doubt == _EDITED):
                reasons[key[0]] = doubt
        self._witnesses = witnesses
        self._edits.start_again(tensor for tensor, _, _ in followed.values())
        return changes, reasons

    def explain(self, reasons: Mapping[str, str]) -> None:
        """Logs each table's reason for being saved whole, the first time that it applies."""
        names: dict[str, list[str]] = {}
        for name, reason in sorted(reasons.items() - self._explained):
            names.setdefault(reason, []).append(name.removeprefix(MODEL))
        self._explained |= reasons.items()
        for reason, tables in names.items():
            _log.warning("headrace: saving %s whole, because %s", ", ".join(tables), reason)


def _weights_then_smallest(item: tuple[ShardKey, Shard]) -> tuple[bool, int]:
    (name, _), shard = item
    return not name.startswith(MODEL), shard.tensor.nbytes


def _place(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.device, tensor.dtype, tensor.shape, tensor.stride()
