"""Reads a node's taints, which are stored among its labels and keep off the jobs that do not tolerate them."""

from collections.abc import Iterator, Mapping

PREFIX = "taint:"
"""A taint's label starts with this. It cannot clash, since no label of Kubernetes' own holds a colon."""
BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")


def blocking_taints(labels: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yield the key, value and effect of each taint that keeps other pods off."""
    for label, values in labels.items():
        for written in values.split() if label.startswith(PREFIX) else ():
            value, _, effect = written.rpartition(":")
            if effect in BLOCKING_EFFECTS:
                yield label.removeprefix(PREFIX), value, effect
