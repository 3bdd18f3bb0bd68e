from nodes.models.counter import Counter
from nodes.models.history import HistoryRow
from nodes.models.memory import NodeUse, Probe
from nodes.models.node import Node
from nodes.models.reading import Reading

__all__ = ["Counter", "HistoryRow", "Node", "NodeUse", "Probe", "Reading"]
