"""Keeps each Ocean node's capacity, use and limits as the node itself reports them."""

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
from celery import shared_task
from django.conf import settings
from django.utils import timezone

from headroom.common.samples import CollectionError
from headroom.core.changes.authors import Via, acting
from headroom.core.database.bulk import batches
from headroom.core.errors import HeadroomError
from integrations.imports.apply import apply_plan
from integrations.imports.contents import ImportContents
from integrations.imports.plan import ImportPlan, plan, validate
from integrations.ocean import OCEAN, reply
from integrations.ocean.resources import Bounds
from integrations.ocean.sources import ocean_urls, origin_of
from nodes.models import Node
from nodes.readings import MirrorState, record_mirrors
from nodes.scraping import fetch

NODES_PER_TASK = 50
ENVIRONMENTS = "/api/services/computeEnvironments"
COMMANDS = "/directCommand"

_machine_sizes: dict[int, tuple[str, Bounds]] = {}
"""Each node's last known size is kept with the URL that gave it, so that a failed request changes no capacity."""


@shared_task(name="policies.tasks.start_mirrors")
def start_mirrors() -> None:
    for node_ids in batches(ocean_node_ids(), NODES_PER_TASK):
        mirror_ocean.apply_async((node_ids,), expires=settings.COLLECT_SECONDS)


def ocean_node_ids() -> list[int]:
    candidates = Node.objects.filter(sources__icontains=OCEAN.name).only("sources").order_by("pk")
    return [node.pk for node in candidates if ocean_urls(node)]


@shared_task(name="policies.tasks.mirror_ocean")
def mirror_ocean(node_ids: Sequence[int]) -> None:
    """Read the nodes at the same time. One that cannot be read keeps its last state, and goes stale."""
    nodes = [node for node in Node.objects.filter(pk__in=node_ids) if ocean_urls(node)]
    results = fetch.for_each(_read, nodes)
    failures = {}
    for node, result in zip(nodes, results, strict=True):
        try:
            if isinstance(result, str):
                raise CollectionError(result)
            _apply(node, result)
        except (CollectionError, HeadroomError) as error:
            failures[node.pk] = MirrorState(OCEAN.name, error=str(error))
    record_mirrors(states=failures)


async def _read(client: aiohttp.ClientSession, node: Node) -> ImportContents | str:
    """Return what the node reports, or a sentence that says why it could not be read."""
    url, *others = ocean_urls(node)
    if others:
        return "A node mirrors one Ocean node. Add a node for each."
    parts = urlsplit(url)
    root = parts.path.rstrip("/").removesuffix(ENVIRONMENTS)
    try:
        url = parts._replace(path=root + ENVIRONMENTS).geturl()
        daemons = reply.read_environments(await fetch.fetch(client, url, timeout=settings.SCRAPE_SECONDS))
        machine = {}
        if reply.needs_machine_size(daemons):
            machine = await _machine_size(client, parts._replace(path=root + COMMANDS, query="").geturl(), node)
        return reply.contents(daemons, node=node.name, machine=machine)
    except (CollectionError, HeadroomError) as error:
        return str(error)


async def _machine_size(client: aiohttp.ClientSession, url: str, node: Node) -> Bounds:
    """Return the size of the Ocean node's machine, as last learnt. A proxy may let only the environments through."""
    with suppress(CollectionError):
        page = await fetch.fetch(client, url, timeout=settings.SCRAPE_SECONDS, body={"command": "status"})
        if size := reply.read_machine_size(page):
            _machine_sizes[node.pk] = url, size
    known_url, size = _machine_sizes.get(node.pk, (url, {}))
    return size if known_url == url else {}


def _apply(node: Node, contents: ImportContents) -> None:
    validated = validate(contents)

    def make_plan() -> ImportPlan:
        """Return an empty plan if the node was deleted, or its source was changed, while it was being read."""
        changes = plan(validated, origin=origin_of(node))
        current = changes.nodes[0].before
        return (
            changes if current and current.pk == node.pk and ocean_urls(current) == ocean_urls(node) else ImportPlan()
        )

    with acting(user=origin_of(node), via=Via.MIRROR):
        apply_plan(make_plan, now=timezone.now(), comment="Read from the Ocean node.")
