"""Embedding tables: TorchRec's sized from a job, and any kind found in a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch.nn import Embedding, EmbeddingBag, Module

from headrace.batch import Features
from headrace.errors import InvalidError

if TYPE_CHECKING:
    from torchrec import EmbeddingBagConfig

# Where TorchRec's collections, sharded or not, keep their tables' configs, and their weights.
_COLLECTIONS = {"_embedding_bag_configs": "embedding_bags", "_embedding_configs": "embeddings"}


def embedding_configs(
    features: Features, dim: int | Mapping[str, int], **options: Any
) -> list[EmbeddingBagConfig]:
    """One config for each of the job's embedding tables, with the features that share it.

    Args:
        features: A `Loader` or a `Transform`.
        dim: The width of every table, or of each by its name in the job.
        options: Further arguments of `EmbeddingBagConfig`, such as `pooling`.
    """
    from torchrec import EmbeddingBagConfig, PoolingType

    if options.get("pooling") == PoolingType.MEAN and features.shared_keys:
        raise InvalidError(
            "with shared features, a sharded EmbeddingBagCollection can divide a mean by another "
            "feature's lengths; pool by SUM, or remove `shared` from the job"
        )
    widths = dim if isinstance(dim, Mapping) else dict.fromkeys(features.tables, dim)
    if set(widths) != set(features.tables):
        raise InvalidError(
            f"dim names {sorted(widths)}, but the job's tables are {sorted(set(features.tables))}"
        )
    configs: dict[str, EmbeddingBagConfig] = {}
    for key, buckets, table in zip(features.keys, features.buckets, features.tables, strict=True):
        if buckets is None:
            raise InvalidError(
                f"the ids of `{key}` have no bound to size a table by; end its ops with hash, "
                "modulo or vocabulary"
            )
        if table not in configs:
            if not widths[table] > 0:
                raise InvalidError(f"dim must be above 0, not {widths[table]}")
            configs[table] = EmbeddingBagConfig(
                name=module_name(table),
                num_embeddings=buckets,
                embedding_dim=widths[table],
                feature_names=[],
                **options,
            )
        configs[table].feature_names.append(key)
    return list(configs.values())


def module_name(table: str) -> str:
    """PyTorch refuses a module whose name has a dot, or is an attribute's, as `items` is."""
    return "t_" + table.replace("%", "%25").replace(".", "%2E")


def find_tables(model: Module) -> dict[str, list[str]]:
    """A model's embedding tables by their keys in its `state_dict`, each with any features it names."""
    tables: dict[str, list[str]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        if isinstance(module, Embedding | EmbeddingBag):
            tables.setdefault(f"{prefix}weight", [])
        for configs, holder in _COLLECTIONS.items():
            for config in vars(module).get(configs, ()):
                tables[f"{prefix}{holder}.{config.name}.weight"] = list(config.feature_names)
    bare = {_without_wrappers(path): features for path, features in tables.items()}
    keys = ((key, _without_wrappers(key)) for key in model.state_dict())
    return {key: bare[path] for key, path in keys if path in bare}


def _without_wrappers(path: str) -> tuple[str, ...]:
    """Wrappers are in a module's path, and some of them take themselves out of its keys."""
    parts = path.split(".")
    return tuple(
        part for part in parts if part != "module" and not part.endswith("_wrapped_module")
    )
