"""A small shop with a history, a window and a lookup, whose values can be worked out by hand."""

import copy
import json
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta

from table_contents import lines

from testbed.process import wait_for

START = datetime(2026, 3, 1, tzinfo=UTC)
ITEMS = [
    {"id": 1, "category": "tea", "price": 1.5},
    {"id": 2, "category": "jam", "price": 4.0},
    {"id": 3, "category": "tea", "price": 2.25},
]
ITEM = {
    "name": "item",
    "table": "items/headrace.toml",
    "on": {"item_id": "id"},
    "columns": ["category", "price"],
}
CLICKED = {
    "name": "clicked",
    "by": "user_id",
    "columns": ["item_id", "item.category"],
    "where": "click = 1",
    "last": 2,
}
CATEGORY = {
    "name": "category_1h",
    "by": "item.category",
    "over": "1h",
    "values": {"shown": "count(*)", "clicks": "sum(click)"},
}
SEEN = {"name": "seen", "by": "user_id", "columns": ["item_id"], "last": 3}
SECTIONS = {"lookup": [ITEM], "history": [CLICKED], "window": [CATEGORY]}
COLUMNS = [
    "item.category",
    "item.price",
    "clicked.item_id",
    "clicked.item.category",
    "category_1h.shown",
    "category_1h.clicks",
]


def at(second):
    return (START + timedelta(seconds=second)).isoformat()


def event(second, user_id, item_id, click=0):
    return {"ts": at(second), "user_id": user_id, "item_id": item_id, "click": click}


EVENTS = [event(1, 7, 1, 1), event(2, 7, 2, 1), event(3, 8, 3), event(4, 7, 3, 1), event(5, 7, 9)]
VALUES = [
    ("tea", 1.5, [], [], 0, 0),
    ("jam", 4.0, [1], ["tea"], 0, 0),
    ("tea", 2.25, [], [], 1, 1),
    ("tea", 2.25, [1, 2], ["tea", "jam"], 2, 1),
    (None, None, [2, 3], ["jam", "tea"], 0, 0),
]


def config(derive, **more):
    columns = {"ts": "timestamp", "user_id": "int64", "item_id": "int32", "click": "int32"}
    table = {"name": "clicks", "event_time": "ts", "commit_interval": "50ms"}
    return copy.deepcopy({"table": table, "columns": columns, "derive": derive, **more})


def make_shop(make_project, settings=None, *, init=True):
    """A project with the table of items beside it."""
    project = make_project(settings or config(SECTIONS), init=False)
    columns = {"id": "int64", "category": "string", "price": "float32"}
    project.write("items/headrace.toml", {"table": {"name": "items"}, "columns": columns})
    project.run("init", "--config", "items/headrace.toml")
    load(project, ITEMS, "--config", "items/headrace.toml")
    if init:
        project.run("init")
    return project


def load(project, rows, *flags):
    project.run("import", project.write("rows.jsonl", lines(rows)), *flags)


def unfilled(project):
    """The names of the sections that lack some committed row."""
    sections = json.loads(project.run("schema", "--json").stdout)["derived"]
    return [section["name"] for section in sections if not section["filled"]]


def ask(role, body, headers=(), path="/v1/features"):
    """The status, headers and body of the reply to some rows."""
    body = lines(body).encode() if isinstance(body, list) else body
    request = urllib.request.Request(role.url + path, body, dict(headers))
    try:
        reply = role.opener.open(request, timeout=60)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.headers, reply.read()


def features(role, rows, headers=()):
    """The JSON answer, once the deriver gives one."""

    def answered():
        status, _, body = ask(role, rows, headers)
        assert status in (200, 503), body
        return status == 200 and json.loads(body)

    return wait_for(answered, "an answer from /v1/features")
