"""This package keeps capacity, allocation and use over time, for each node and for the fleet."""

from nodes.history.figures import (
    CARD_MODELS,
    FLEET,
    LINES,
    NODE_COUNT,
    RAW,
    Figures,
    HistoryEntry,
    Point,
    figures,
    total,
)
from nodes.history.querying import long_rollups, recorded_since, series
from nodes.history.writing import append, backfill, expire, roll_up

__all__ = [
    "CARD_MODELS",
    "FLEET",
    "LINES",
    "NODE_COUNT",
    "RAW",
    "Figures",
    "HistoryEntry",
    "Point",
    "append",
    "backfill",
    "expire",
    "figures",
    "long_rollups",
    "recorded_since",
    "roll_up",
    "series",
    "total",
]
