"""Seeded events and definitions that are hard to derive from: ties, nulls, late rows and hot keys."""

import random
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SECOND = 10**6
TIME = pa.timestamp("us", "UTC")
COLUMNS = {
    "id": "int64",
    "ts": "timestamp",
    "user": "string",
    "item": "int32",
    "shop": "int64",
    "click": "int32",
    "price": "float32",
    "spent": "float64",
    "promoted": "bool",
    "token": "uint64",
}
# The key is an int64 here, and an int32 in the events.
ITEM_COLUMNS = {
    "id": "int64",
    "shop": "int64",
    "since": "timestamp",
    "category": "string",
    "weight": "float32",
    "tags": "list<string>",
}
ITEMS = 30

LOOKUP = {
    "name": "about",
    "table": "items/headrace.toml",
    "on": {"item": "id"},
    "columns": ["category", "weight", "tags"],
}
HISTORY = {
    "name": "clicked",
    "by": "user",
    "columns": ["id", "about.category", "ts"],
    "where": "click = 1",
    "last": 8,
}
WINDOW = {
    "name": "lately",
    "by": "item",
    "over": "2m",
    "values": {"shown": "count(*)", "spent": "sum(spent)", "dearest": "max(price)"},
}
ONE_OF_EACH = {"lookup": [LOOKUP], "history": [HISTORY], "window": [WINDOW]}


class Events:
    """Times are whole seconds or a microsecond off, so that many fall on or beside an edge."""

    def __init__(self, seed, start=1_700_000_000, late_share=0.2):
        self.count = 0
        self._dice = np.random.default_rng(seed)
        self._start = self._now = start
        self._late_share = late_share

    def take(self, rows):
        dice = self._dice
        seconds = self._now + np.cumsum(dice.choice([0, 1, 100], rows, p=[0.6, 0.398, 0.002]))
        self._now = seconds[-1]
        # A few rows come early, which makes all that follow them late.
        offset = dice.choice([1, 5, 60, 600, -120], rows) * (dice.random(rows) < self._late_share)
        beside = dice.choice([0, 1, -1], rows, p=[0.8, 0.1, 0.1]) * (self._late_share > 0)
        users = np.where(dice.random(rows) < 0.5, 0, dice.integers(1, 40, rows))
        self.count += rows
        return pa.table(
            {
                "id": np.arange(self.count - rows, self.count),
                "ts": self._with_nulls((seconds - offset) * SECOND + beside, TIME),
                "user": self._with_nulls(["é" * (user % 3) + "u" * (user // 3) for user in users]),
                "item": self._with_nulls(dice.zipf(1.5, rows) % (ITEMS + 3), pa.int32()),
                "shop": self._with_nulls(dice.integers(-1, 2, rows)),
                "click": self._with_nulls(dice.integers(0, 2, rows), pa.int32()),
                "price": self._with_nulls(dice.normal(10, 20, rows).astype(np.float32)),
                "spent": self._with_nulls(dice.lognormal(0, 3, rows)),
                "promoted": self._with_nulls(dice.random(rows) < 0.3),
                "token": self._with_nulls(dice.integers(0, 2**64, rows, np.uint64)),
            }
        )

    def items(self, rows=200):
        """Versions of the items in no order, some at the same time."""
        dice = self._dice
        since = (self._start + 20 * dice.integers(-3, 40, rows)) * SECOND
        tags = [[f"tag-{tag}" for tag in range(n)] for n in dice.integers(0, 4, rows)]
        return pa.table(
            {
                "id": self._with_nulls(dice.integers(0, ITEMS, rows)),
                "shop": self._with_nulls(dice.integers(-1, 2, rows)),
                "since": self._with_nulls(since, TIME),
                "category": self._with_nulls([f"kind-{n}" for n in dice.integers(0, 6, rows)]),
                "weight": self._with_nulls(dice.random(rows, np.float32)),
                "tags": self._with_nulls(tags),
            }
        )

    def _with_nulls(self, values, type=None):
        return pa.array(values, type, mask=self._dice.random(len(values)) < 0.05)


def random_sections(seed):
    """Each may read the columns of those before it, whatever their kinds."""
    dice = random.Random(seed)
    by_shop = {**LOOKUP, "name": "stock", "on": {"item": "id", "shop": "shop"}}
    derive = {"lookup": [LOOKUP, by_shop], "history": [], "window": []}
    keys = ["user", "item", ["user", "item"], ["shop", "promoted", "user"], "about.category"]
    numbers = ["click", "shop", "price", "spent", "stock.weight"]
    others = ["ts", "user", "promoted", "token", "about.category"]
    conditions = ["click = 1", "price > 5 OR promoted", "about.category <> 'kind-1'", "id % 7 = 0"]
    for number in range(10):
        section = {"name": f"s{number}", "by": dice.choice(keys)}
        options = {"where": conditions, "delay": ["0s", "1s", "5s", "2m"]}
        if number % 2:
            section["columns"] = ["id", *dice.sample(numbers + others, 3)]
            section["last"] = dice.choice([1, 2, 7, 50, 300])
            options["within"] = ["1s", "10s", "5m"]
            derive["history"].append(section)
            conditions.append(f"len(s{number}.id) > 0")
        else:
            functions = ["count", "sum", "min", "max", "avg"]
            values = {name: f"{name}({dice.choice(numbers)})" for name in functions}
            section["values"] = {"rows": "count(*)", **values}
            section["over"] = dice.choice(["12s", "1m", "10m", "1d"])
            options["hop"] = ["1s", "4s", "12s"]
            derive["window"].append(section)
            numbers += [f"s{number}.rows", f"s{number}.avg"]
        usable = {name: [c for c in all if f"s{number}." not in c] for name, all in options.items()}
        section |= {name: dice.choice(all) for name, all in usable.items() if dice.random() < 0.6}
    return derive


def config(derive=None, event_time="ts", **sections):
    table = {"name": "events", "commit_interval": "50ms"}
    table |= {"event_time": event_time} if event_time else {}
    return {
        "table": table,
        "columns": COLUMNS,
        **({"derive": derive} if derive else {}),
        **sections,
    }


def make_table(make_project, events, config, items_have_times=True):
    """An empty table of events, with its table of items in a folder below it."""
    project = make_project(config, init=False)
    table = {"name": "items", **({"event_time": "since"} if items_have_times else {})}
    items = project.write(LOOKUP["table"], {"table": table, "columns": ITEM_COLUMNS})
    project.run("init", "--config", items)
    add(project, events.items(), config=items)
    project.run("init")
    return project


def add(project, *tables, config="headrace.toml"):
    """Imports each table as a file of its own."""
    files = [project.folder / f"input-{number}.parquet" for number in range(len(tables))]
    for table, file in zip(tables, files, strict=True):
        pq.write_table(table, file)
    project.run("import", "--config", config, *files)
    for file in files:
        file.unlink()


def define(project, derive):
    """Adds sections to a table that exists."""
    project.write("headrace.toml", {**tomllib.loads(project.config.read_text()), "derive": derive})
    project.run("schema", "--apply")
