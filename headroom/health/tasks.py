from celery import shared_task
from django.utils import timezone

from headroom.health.pulse import mark_worker


@shared_task
def pulse() -> None:
    mark_worker(now=timezone.now())
