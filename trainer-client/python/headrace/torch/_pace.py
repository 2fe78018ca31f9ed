"""When to save, so that saving takes no more than a set share of the time (CheckFreq's idea)."""


class Pace:
    """A save that took c seconds is followed by at least c / overhead seconds of training.

    Every save is thus paid for before the next, however its cost varies.
    """

    def __init__(self, overhead: float, min_interval: float, now: float) -> None:
        self._overhead = overhead
        self._min_interval = min_interval
        self._since = now
        self.interval = min_interval

    def is_due(self, now: float) -> bool:
        return now - self._since >= self.interval

    def saved(self, began: float, ended: float) -> None:
        self._since = ended
        self.interval = max(self._min_interval, (ended - began) / self._overhead)
