from celery import shared_task
from django.conf import settings
from django.utils import timezone

from dashboard.notices import delivery, episodes


@shared_task(name="dashboard.tasks.find_notices")
def find_notices() -> None:
    episodes.watch(now=timezone.now())


@shared_task(name="dashboard.tasks.send_notices")
def send_notices() -> None:
    delivery.deliver(now=timezone.now())


@shared_task(name="dashboard.tasks.send_mail")
def send_mail() -> None:
    delivery.deliver(now=timezone.now(), by_mail=True)


@shared_task(name="dashboard.tasks.advance_demo")
def advance_demo() -> None:
    if settings.DEMO:
        from dashboard.demo.simulation import advance

        advance(now=timezone.now())
