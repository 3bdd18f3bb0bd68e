from celery import shared_task
from django.utils import timezone

from jobs import clock


@shared_task
def tick() -> None:
    clock.tick(now=timezone.now())
