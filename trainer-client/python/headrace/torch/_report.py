"""What a restore did with each part of the state."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class RestoreReport:
    """The model's parts go by their keys in its `state_dict`. A weight's slots share its fate."""

    kept: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    """Not in the checkpoint, so left as they were made."""
    dropped: list[str] = field(default_factory=list)
    """In the checkpoint, and no longer needed."""
    grown: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Tables that kept their rows and gained more: how many they had, and have."""
    reset: dict[str, str] = field(default_factory=dict)
    """In the checkpoint, but left as they were made, and why."""
    moved: dict[str, str] = field(default_factory=dict)
    """Tables that have another place in a list: their old keys."""

    @property
    def is_exact(self) -> bool:
        return not (self.added or self.dropped or self.grown or self.reset or self.moved)

    def __str__(self) -> str:
        lines = [f"kept {len(self.kept)} of the model's tensors as they were"]
        lines += [f"added {name}" for name in self.added]
        lines += [f"dropped {name}" for name in self.dropped]
        lines += [f"moved {old} to {name}" for name, old in self.moved.items()]
        lines += [f"grew {name} from {a} to {b} rows" for name, (a, b) in self.grown.items()]
        lines += [f"started {name} afresh, because {why}" for name, why in self.reset.items()]
        return "\n".join(lines)


def merged(reports: Sequence[RestoreReport]) -> RestoreReport:
    """Each rank knows only the fused optimisers of its own shards."""
    whole = RestoreReport()
    for name, part in vars(whole).items():
        parts = [getattr(report, name) for report in reports]
        if isinstance(part, list):
            part += dict.fromkeys(item for each in parts for item in each)
        else:
            part |= {key: value for each in parts for key, value in each.items()}
    return whole
