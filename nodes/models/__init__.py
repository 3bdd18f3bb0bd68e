from nodes.models.counter import Counter
from nodes.models.history import HistoryRow
from nodes.models.node import MAX_REASON, Node
from nodes.models.reading import NodeUse, Probe, Reading

__all__ = ["MAX_REASON", "Counter", "HistoryRow", "Node", "NodeUse", "Probe", "Reading"]
