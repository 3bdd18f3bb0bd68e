from nodes.models.counter import Counter
from nodes.models.node import Node
from nodes.models.reading import Reading

__all__ = ["Counter", "Node", "Reading"]
