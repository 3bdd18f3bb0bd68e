"""Finds a node's Ocean sources, and removes the policies that were read from them in the transaction that ends them."""

from typing import Any

from django.db.models.signals import post_delete
from django.dispatch import receiver

from integrations.ocean import OCEAN
from nodes.inventory import sources_changed
from nodes.models import Node
from policies import store
from policies.models import Policy


def ocean_urls(node: Node) -> list[str]:
    return [source["url"] for source in node.sources if source["kind"] == OCEAN.name]


def origin_of(node: Node) -> str:
    """Return the origin of the node's mirrored policies. Any reader of a policy sees it, so it leaves out the URL."""
    return f"Ocean node {node.name}"


@receiver(sources_changed)
def node_changed(*, node: Node, **details: Any) -> None:
    if not ocean_urls(node):
        _remove_mirrored_policies(node)


@receiver(post_delete, sender=Node)
def node_deleted(*, instance: Node, **details: Any) -> None:
    if ocean_urls(instance):
        _remove_mirrored_policies(instance)


def _remove_mirrored_policies(node: Node) -> None:
    for policy in Policy.objects.filter(origin=origin_of(node)):
        store.remove_policy(policy=policy, origin=policy.origin)
