"""Simulated users, whose tastes drift, and the items that they may be shown."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

USERS = 100
ITEMS = 100
TRAITS = 4
CANDIDATES = 10
EXPLORED_SHARE = 0.25


@dataclass(frozen=True)
class Visits:
    """An hour's visits. Each is one user, who is shown one of several candidate items."""

    users: NDArray[np.int64]
    """[V]."""
    candidates: NDArray[np.int64]
    """[V, CANDIDATES], drawn at random."""
    prices: NDArray[np.float32]
    """[V, CANDIDATES]."""
    explored: NDArray[np.bool_]
    """[V]. These get their first candidate whatever the model thinks, as an unbiased test of it."""
    would_click: NDArray[np.bool_]
    """[V, CANDIDATES]. Settled in advance, so that models are compared on the same luck."""


class World:
    """A user likes an item as far as their taste lines up with its traits, and its price is low.

    Tastes wander at random. After `half_life` hours their correlation with today's is one half.
    """

    def __init__(self, seed: int, half_life: float) -> None:
        self._random = np.random.default_rng(seed)
        self._tastes = self._random.normal(size=(USERS, TRAITS))
        self._traits = self._random.normal(size=(ITEMS, TRAITS))
        self._prices = self._random.lognormal(3, 0.5, ITEMS).astype(np.float32)
        self._persistence = 0.5 ** (1 / half_life)

    def next_hour(self, count: int) -> Visits:
        random = self._random
        whims = random.normal(size=self._tastes.shape)
        self._tastes = self._persistence * self._tastes + (1 - self._persistence**2) ** 0.5 * whims

        users = random.integers(USERS, size=count)
        candidates = random.integers(ITEMS, size=(count, CANDIDATES))
        prices = self._prices[candidates]
        fit = np.einsum("vt,vct->vc", self._tastes[users], self._traits[candidates])
        log_odds = -3 + 0.75 * fit - 0.5 * (np.log(prices) - 3)
        return Visits(
            users=users,
            candidates=candidates,
            prices=prices,
            explored=random.random(count) < EXPLORED_SHARE,
            would_click=log_odds + random.logistic(size=log_odds.shape) > 0,
        )
