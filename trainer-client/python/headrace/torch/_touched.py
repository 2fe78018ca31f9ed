"""Notes which rows of a model's embedding tables training updates, where the update is made.

Looking at the ids of the forward pass would not do: a row is also updated through a tied layer, a
term of the loss or another rank's gradient, and it may be looked up long before it is updated, or
never be. So an ordinary table's rows are taken from the gradient that its optimiser applies, and a
fused table's from its backward pass.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, EmbeddingBag, Module
from torch.optim import SGD, Adagrad, Optimizer, SparseAdam

from headrace.torch import _optimizers
from headrace.torch._embeddings import find_tables
from headrace.torch._hook import Hook
from headrace.torch._shards import bytes_of, is_sharded, rows_set

# FBGEMM's optimisers that update only the rows that were looked up, whatever their decay.
_FUSED_BY_ROW = {
    *("SGD", "EXACT_SGD", "LARS_SGD", "EXACT_ADAGRAD", "EXACT_ROWWISE_ADAGRAD"),
    *("ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB"),
}
_NEVER_UPDATED = "no optimiser that the Checkpointer was given has been seen to update it"


class Table:
    """One table, or one shard of it."""

    def __init__(self, touched: Tensor) -> None:
        self.touched = touched
        """For each row, whether it has been updated since the last snapshot."""
        self.doubt: str | None = None
        """Why other rows may have changed too."""
        self.tensors: list[Tensor] = []
        """Its weight, and the optimiser's slots that have a row for each of the weight's."""

    def take(self) -> tuple[Tensor, str | None]:
        """The touched rows in order, and the doubt. Both start afresh."""
        rows = rows_set(self.touched)
        self.touched.zero_()
        doubt, self.doubt = self.doubt, None
        return rows, doubt


class Edits:
    """Notices in-place changes from outside the updates that are followed here.

    PyTorch counts a tensor's in-place changes. The count is noted after each known update, and must
    be the same before the next.
    """

    def __init__(self) -> None:
        self._versions: dict[int, int] = {}
        self.addresses: set[int] = set()
        """Of the tensors that have been changed from outside."""

    def check(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if self._versions.get(tensor.data_ptr(), tensor._version) != tensor._version:
                self.addresses.add(tensor.data_ptr())

    def accept(self, tensors: Iterable[Tensor]) -> None:
        self._versions.update((tensor.data_ptr(), tensor._version) for tensor in tensors)

    def start_again(self, tensors: Iterable[Tensor]) -> None:
        self._versions, self.addresses = {}, set()
        self.accept(tensors)


class PlainTables:
    """The tables that have gradients, and ordinary optimisers."""

    def __init__(
        self, model: Module, optimizers: Iterable[Optimizer], fused: set[int], edits: Edits
    ) -> None:
        self._edits = edits
        weights = dict(model.named_parameters())
        self._weights = {
            id(weight): weight
            for weight in map(weights.get, find_tables(model))
            if weight is not None and not is_sharded(weight) and weight.dim() == 2
            if weight.data_ptr() not in fused
        }
        self._tables = {
            key: Table(torch.zeros(len(weight), dtype=torch.bool, device=weight.device))
            for key, weight in self._weights.items()
        }
        self._stepped: set[int] = set()
        leaves = [leaf for optimizer in optimizers for leaf in _optimizers.leaves(optimizer)]
        for weight in self._weights.values():
            leaves += getattr(weight, "_in_backward_optimizers", [])
        self._leaves = list({id(each): each for each in leaves if _has_hooks(each)}.values())
        for leaf in self._leaves:
            leaf.register_step_pre_hook(Hook(self._before_step))
            hook = leaf.register_step_post_hook(Hook(self._after_step))
            # Before the user's own hooks, which may clear the gradient or edit the weight.
            leaf._optimizer_step_post_hooks.move_to_end(hook.id, last=False)  # type: ignore[attr-defined]
        for module in model.modules():
            is_table = isinstance(module, Embedding | EmbeddingBag)
            if is_table and module.max_norm is not None and id(module.weight) in self._tables:
                module.register_forward_pre_hook(Hook(self._before_renorm))
                module.register_forward_hook(Hook(self._after_renorm), with_kwargs=True)

    def tables(self) -> Iterator[Table]:
        for key, table in self._tables.items():
            weight = self._weights[key]
            table.tensors = [weight]
            for leaf in self._leaves:
                table.tensors += _slots_by_row(leaf, weight)
            if weight.requires_grad and key not in self._stepped:
                table.doubt = _NEVER_UPDATED
            yield table

    def _updated_by(self, optimizer: Optimizer) -> Iterator[tuple[Tensor, dict[str, Any]]]:
        for group in optimizer.param_groups:
            yield from ((each, group) for each in group["params"] if id(each) in self._tables)

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        for weight, _group in self._updated_by(optimizer):
            self._edits.check([weight, *_slots_by_row(optimizer, weight)])

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        for weight, group in self._updated_by(optimizer):
            table, gradient = self._tables[id(weight)], weight.grad
            self._stepped.add(id(weight))
            self._edits.accept([weight, *_slots_by_row(optimizer, weight)])
            if reason := _why_other_rows_move(optimizer, group, gradient):
                table.doubt = reason
            elif gradient is None:
                continue
            elif gradient.is_sparse:
                self._touch(weight, gradient._indices()[0])
            elif _fits(table, weight):
                is_set = bytes_of(gradient.detach()).view(len(weight), -1).amax(dim=1)
                table.touched.logical_or_(is_set)

    def _before_renorm(self, module: Any, *_: Any) -> None:
        self._edits.check([module.weight])

    def _after_renorm(self, module: Any, given: Any, named: Mapping[str, Any], _: Any) -> None:
        """`max_norm` rescales the rows that are looked up, even in evaluation."""
        if id(module.weight) in self._tables:
            ids = given[0] if given else named["input"]
            self._touch(module.weight, ids.values() if ids.is_nested else ids.flatten())
            self._edits.accept([module.weight])

    def _touch(self, weight: Tensor, rows: Tensor) -> None:
        if _fits(table := self._tables[id(weight)], weight):
            table.touched.index_fill_(0, rows.long(), True)


class FusedTables:
    """The tables of one FBGEMM module, which its backward pass updates."""

    def __init__(self, module: Any, edits: Edits) -> None:
        self._module, self._edits = module, edits
        sizes = [spec[0] for spec in module.embedding_specs]
        device = module.current_device
        # The tables' rows are laid end to end, so that a few kernels serve them all.
        self._touched = torch.zeros(sum(sizes), dtype=torch.bool, device=device)
        self._tables = [Table(part) for part in torch.split(self._touched, sizes)]
        starts = [0, *accumulate(sizes)]
        self._starts = torch.tensor([starts[t] for t in module.feature_table_map], device=device)
        self._has_trained = self._is_in_backward = False
        self._tensors: list[Tensor] = []
        module.register_forward_hook(Hook(self._after_lookup), with_kwargs=True)

    @staticmethod
    def modules_in(module: Module) -> Iterator[Any]:
        """TorchRec hides them from `modules()`."""
        if any(
            kind.__name__ == "SplitTableBatchedEmbeddingBagsCodegen" for kind in type(module).mro()
        ):
            yield module
            return
        hidden = [*vars(module).get("_lookups", ()), *vars(module).get("_emb_modules", ())]
        for child in [*module._modules.values(), *hidden]:
            if child is not None:
                yield from FusedTables.modules_in(child)

    def tables(self) -> Iterator[Table]:
        kind = self._module.optimizer.name
        slots = self._module.split_optimizer_states() if kind in _FUSED_BY_ROW else []
        self._tensors, self._is_in_backward = [], False
        for index, weight in enumerate(self._module.split_embedding_weights()):
            table = self._tables[index]
            table.tensors = [weight, *(slots[index] if slots else [])]
            self._tensors += table.tensors
            # FBGEMM takes row 0 for an id that is out of range.
            table.touched[:1] = True
            if kind not in _FUSED_BY_ROW:
                table.doubt = f"the fused optimiser {kind} may move rows that were not looked up"
            elif not self._has_trained:
                table.doubt = _NEVER_UPDATED
            yield table

    def _after_lookup(
        self, _: Module, given: Any, named: Mapping[str, Any], output: Tensor
    ) -> None:
        self._is_in_backward = False
        if output.requires_grad:
            inputs = {**dict(zip(("indices", "offsets"), given, strict=False)), **named}
            sizes = given[4] if len(given) > 4 else named.get("batch_size_per_feature_per_rank")
            note = partial(self._before_update, inputs["indices"], inputs["offsets"], sizes)
            output.register_hook(note)  # type: ignore[no-untyped-call]

    def _before_update(
        self, ids: Tensor, offsets: Tensor, batch_sizes: list[list[int]] | None, _: Tensor
    ) -> None:
        self._has_trained = True
        if not self._is_in_backward:
            self._is_in_backward = True
            self._edits.check(self._tensors)
            torch.autograd.Variable._execution_engine.queue_callback(self._after_backward)
        if not len(ids) or not len(self._touched):
            return
        if batch_sizes is None:
            bounds = offsets[:: (len(offsets) - 1) // len(self._starts)]
        else:
            bounds = offsets[[0, *accumulate(map(sum, batch_sizes))]]
        # Any ids after the last bag count as the last feature's, which at worst saves a row more.
        counts = bounds.long().diff()
        counts[-1] += len(ids) - counts.sum()
        rows = self._starts.repeat_interleave(counts, output_size=len(ids)).add_(ids)
        self._touched.index_fill_(0, rows.clamp_(0, len(self._touched) - 1), True)

    def _after_backward(self) -> None:
        self._is_in_backward = False
        self._edits.accept(self._tensors)


def _has_hooks(optimizer: Optimizer) -> bool:
    return not _optimizers.is_keyed(optimizer) and hasattr(optimizer, "_optimizer_step_pre_hooks")


def _fits(table: Table, weight: Tensor) -> bool:
    """Follows a weight that has been moved or resized, which is then saved whole once."""
    if (len(table.touched), table.touched.device) == (len(weight), weight.device):
        return True
    table.touched = torch.zeros(len(weight), dtype=torch.bool, device=weight.device)
    table.doubt = "it was moved or resized"
    return False


def _slots_by_row(optimizer: Optimizer, weight: Tensor) -> list[Tensor]:
    return [
        slot
        for slot in optimizer.state.get(weight, {}).values()
        if isinstance(slot, Tensor) and not slot.is_sparse and slot.shape[:1] == weight.shape[:1]
    ]


def _why_other_rows_move(
    optimizer: Optimizer, group: Mapping[str, Any], gradient: Tensor | None
) -> str | None:
    """None if a row with no gradient keeps its bits. A subclass may do anything, so it is doubted."""
    kind = type(optimizer)
    is_row_wise = (kind.__module__, kind.__name__) == (
        "torchrec.optim.rowwise_adagrad",
        "RowWiseAdagrad",
    )
    if kind not in (SGD, Adagrad, SparseAdam) and not is_row_wise:
        return (
            f"{kind.__name__} may move rows that were not looked up, unlike SparseAdam, Adagrad, "
            "plain SGD and TorchRec's fused optimisers"
        )
    for option in ("momentum", "weight_decay"):
        if group.get(option):
            return f"{kind.__name__} with {option} moves rows that were not looked up"
    # The first turns -0 into 0, and the second divides 0 by 0.
    is_odd = group.get("maximize") or group.get("eps") == 0
    if is_odd and gradient is not None and not gradient.is_sparse:
        return f"{kind.__name__} with maximize or with eps=0 can move rows that have no gradient"
    return None
