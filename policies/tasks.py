"""The periodic reading of Ocean nodes. Each task is safe to repeat, to overlap and to lose."""

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from headroom.bulk import batches
from policies import mirror

CHUNK = 50


@shared_task
def start_mirrors() -> None:
    for chunk in batches(mirror.ocean_node_ids(), CHUNK):
        mirror_ocean.apply_async((chunk,), expires=settings.COLLECT_SECONDS)


@shared_task
def mirror_ocean(node_ids: list[int]) -> None:
    mirror.mirror(node_ids=node_ids, clock=timezone.now)
