from celery import shared_task
from django.conf import settings
from django.utils import timezone


@shared_task
def advance_demo() -> None:
    if settings.DEMO:
        from dashboard import demo

        demo.advance(now=timezone.now())
