"""Runs Headrace's workers on a Ray cluster, as many as the master wants."""

from headrace.ray._workers import Workers

__all__ = ["Workers"]
