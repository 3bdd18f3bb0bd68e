from celery import shared_task
from django.conf import settings
from django.utils import timezone

from dashboard.notices import delivery, episodes


@shared_task
def find_notices() -> None:
    episodes.watch(now=timezone.now())


@shared_task
def send_notices() -> None:
    delivery.deliver(now=timezone.now())


@shared_task
def advance_demo() -> None:
    if settings.DEMO:
        from dashboard import demo

        demo.advance(now=timezone.now())
