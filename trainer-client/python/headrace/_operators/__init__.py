"""Operators of the user's own, written in Python."""

from headrace._operators.function import Operator, describe
from headrace._operators.registry import operator, register, registered

__all__ = ["Operator", "describe", "operator", "register", "registered"]
