"""What a running Ocean node answers to `computeEnvironments`, as one mirrored node and its policies."""

import json
from collections import Counter
from dataclasses import replace

from nodes import units
from nodes.formats.contents import Contents, Mirrored, NodeEntry, Unreadable
from policies.formats.json_tree import Place
from policies.formats.names import slug
from policies.formats.ocean.hosts import MAX_ENVIRONMENTS, read_hosts
from policies.formats.ocean.reader import policies_of

MAX_BYTES = 2**20


def read(page: bytes, *, node: str) -> Contents:
    """An Ocean node with several Docker daemons is still one node here, with all their capacity."""
    if len(page) > MAX_BYTES:
        raise Unreadable(None, f"The reply is larger than {MAX_BYTES // 2**20} MiB.")
    try:
        value = json.loads(page)
    except (ValueError, RecursionError):
        raise Unreadable(None, "The reply is not JSON. Is this the Ocean node's HTTP port?") from None
    if not isinstance(value, list):
        raise Unreadable(None, "The reply is not a list of compute environments.")
    if not value:
        # That is also its answer while Docker is down, which must not read as a node of no size.
        raise Unreadable(None, "It offers no compute environment.")
    hosts = read_hosts(Place(value).entries(MAX_ENVIRONMENTS))
    capacity: Counter[str] = Counter()
    allocated: Counter[str] = Counter()
    for host in hosts:
        for totals, bare in ((capacity, host.capacity()), (allocated, host.in_use())):
            totals.update({name: units.nearest(amount * units.scale(name)) for name, amount in bare.items()})
    if any(amount > units.MAX_BARE * units.scale(name) for name, amount in allocated.items()):
        raise Unreadable(None, "Its inUse figures add up to an absurd amount.")
    entry = NodeEntry({"name": node, "capacity": units.bare_all(capacity)}, mirrored=Mirrored("ocean", dict(allocated)))

    policies = [policy.on_node(node) for policy in policies_of(hosts, prefix=f"{slug(node, 100)}:")]
    # A mirror has nobody to hand its notes to, so each environment's go into its policy.
    for index, environment in enumerate(each for host in hosts for each in host.environments):
        description = " ".join(dict.fromkeys([environment.description, *environment.notes])).strip()[:1000]
        policies[index] = replace(policies[index], document=policies[index].document | {"description": description})
    return Contents([entry], policies)
