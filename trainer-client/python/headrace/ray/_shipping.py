"""Takes the driver's operators to workers on other nodes, as Ray takes any function.

An operator that the user has named must arrive. Any other may be meant for this process alone, so
it is left behind with a warning.
"""

from __future__ import annotations

import logging
import os
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from ray import cloudpickle

from headrace._operators import register, registered
from headrace.errors import InvalidError

_PATH_VARIABLE = "HEADRACE_SHIPPED_OPERATORS"

_log = logging.getLogger("headrace")


@dataclass(frozen=True)
class Shipment:
    pickles: dict[tuple[str, str], bytes]
    """By name and version."""
    is_named: bool

    @classmethod
    def of(cls, names: Iterable[str] | None) -> Shipment:
        """In the driver: the operators that are named, or else all."""
        known, shipment = registered(), cls({}, is_named=names is not None)
        for name in known if names is None else [names] if isinstance(names, str) else names:
            if name not in known:
                raise InvalidError(f"no operator is named {name!r}; import its module first")
            try:
                shipment.pickles[name, known[name].version] = cloudpickle.dumps(known[name])
            except Exception as error:
                shipment._lose(name, error)
        return shipment

    def hand_over(self) -> tuple[list[str], dict[str, str]]:
        """In an actor: the flags and the environment that give these to its worker."""
        # In memory, since an actor that is killed cannot delete a file.
        descriptor = os.memfd_create("headrace-operators")
        with open(descriptor, "wb", closefd=False) as file:
            pickle.dump(self, file)
        return ["--import", "headrace.ray._shipped"], {
            _PATH_VARIABLE: f"/proc/{os.getpid()}/fd/{descriptor}",
            "HEADRACE_PYTHON": sys.executable,
            # Ray has put the job's `working_dir` and `py_modules` here.
            "PYTHONPATH": os.pathsep.join(sys.path),
        }

    @staticmethod
    def receive() -> None:
        """In each of that worker's Python processes."""
        with open(os.environ[_PATH_VARIABLE], "rb") as file:
            shipment: Shipment = pickle.load(file)
        for (name, _), pickled in shipment.pickles.items():
            try:
                register(pickle.loads(pickled))
            except Exception as error:
                shipment._lose(name, error)

    def _lose(self, name: str, cause: Exception) -> None:
        problem = (
            f"the operator `{name}` cannot be sent to Ray's workers ({cause}); define it in a "
            "module that every node can import"
        )
        if self.is_named:
            raise InvalidError(problem) from None
        _log.warning("headrace: %s", problem)
