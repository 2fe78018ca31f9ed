"""TorchRec's embedding tables, sized from a job."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headrace.batch import Features
from headrace.errors import InvalidError

if TYPE_CHECKING:
    from torchrec import EmbeddingBagConfig


def embedding_configs(
    features: Features, dim: int | Mapping[str, int], **options: Any
) -> list[EmbeddingBagConfig]:
    """One config for each of the job's embedding tables, with the features that share it.

    Args:
        features: A `Loader` or a `Transform`.
        dim: The width of every table, or of each by its name in the job.
        options: Further arguments of `EmbeddingBagConfig`, such as `pooling`.
    """
    from torchrec import EmbeddingBagConfig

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
                name=_module_name(table),
                num_embeddings=buckets,
                embedding_dim=widths[table],
                feature_names=[],
                **options,
            )
        configs[table].feature_names.append(key)
    return list(configs.values())


def _module_name(table: str) -> str:
    """PyTorch refuses a module whose name has a dot, or is an attribute's, as `items` is."""
    return "t_" + table.replace("%", "%25").replace(".", "%2E")
