"""Configs of projects that use Kafka, and what their roles report."""


def config(kafka, *sources, **sections):
    return {
        "table": {"name": "clicks", "commit_interval": "50ms"},
        "columns": {"id": "int64", "text": "string"},
        "kafka": {**kafka, "sources": sources},
        **sections,
    }


def problem(master, kind):
    """The status's first problem of that kind, or None."""
    return next((found for found in master.status()["problems"] if found["kind"] == kind), None)


def gap_reported(compactor):
    assert compactor.wait() != 0
    assert "headrace compact --accept-gap" in compactor.output()
    return compactor.output()
