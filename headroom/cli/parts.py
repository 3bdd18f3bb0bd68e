"""Defines the commands that `headroom serve` runs. A larger installation runs each by itself."""

import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable
from typing import Any

import click

from headroom.cli.startup import apply_migrations, check_broker, django_context, load_settings
from headroom.cli.supervisor import STOP_SIGNALS, follow_parent

WORKER_THREADS = 12


def listen_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--workers", type=click.IntRange(1, 64), default=1, show_default=True, help="Web processes."),
        click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True, help="Port to use."),
        click.option("--host", default="127.0.0.1", show_default=True, help="Address to use; 0.0.0.0 for all."),
    ):
        command = option(command)
    return command


def base_url(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@click.command()
@click.option("--url", default="http://127.0.0.1:8000", help="Where Headroom will answer, for the first login link.")
@click.option("--check-broker", "with_broker", is_flag=True, help="Fail if the broker does not answer.")
@click.option("--link/--no-link", default=True, help="Print the link. The web server does too, once it works.")
def migrate(url: str, with_broker: bool, link: bool) -> None:
    """Bring the database up to date. While nobody can log in, print the link for the first operator."""
    follow_parent()
    with django_context(migrate=False):
        from django.conf import settings

        if with_broker:
            check_broker()
        apply_migrations()
        if settings.DEMO:
            from django.utils import timezone

            from dashboard.demo.simulation import seed

            seed(now=timezone.now())
        if link:
            print_setup_link(url)


def print_setup_link(url: str) -> None:
    from django.conf import settings

    from headroom.accounts.first_operator import setup_path
    from headroom.core.web.base_path import absolute_url

    if path := setup_path():
        link = absolute_url(path, address=settings.PUBLIC_URL or url.rstrip("/"))
        click.echo(f"Create the first operator with this one-time link:\n\n    {link}\n")


@click.command()
@click.option("--beat", "with_beat", is_flag=True, help="Run beat in this process too.")
def worker(with_beat: bool) -> None:
    """Run only a Celery worker."""
    follow_parent()
    with django_context(migrate=False):
        check_broker()

    from celery import signals
    from celery.exceptions import SecurityWarning

    from headroom.celery import app
    from headroom.core.health.clock_steps import watch_clock

    watch_clock()

    @signals.worker_ready.connect
    def on_ready(**_: Any) -> None:
        # Every task is safe to repeat, so a stop need not wait for a hanging exporter, as Celery's own would.
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: os._exit(0))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Celery would restart itself, by a command that is not ours.
        if with_beat:
            threading.Thread(target=run_beat, name="beat", daemon=True).start()

    # Celery warns against running as root, which matters only for pickled tasks. Ours are JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    app.Worker(
        hostname=f"headroom-{os.getpid()}@{socket.gethostname()}",
        concurrency=WORKER_THREADS,
        pool_cls="headroom.core.worker.pool:WorkerPool",
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    ).start()


@click.command()
def beat() -> None:
    """Run only beat, which sends the periodic tasks. One is enough."""
    load_settings()
    check_broker()
    run_beat()


def run_beat() -> None:
    from celery.beat import Service

    from headroom.celery import app
    from headroom.core.worker.scheduler import Scheduler

    try:
        Service(app, max_interval=1, scheduler_cls=Scheduler).start()
    except Exception as error:
        click.echo(f"Beat stopped: {error}", err=True)
        os._exit(1)  # This ends the process even from a thread, so that a worker whose beat has died is restarted.
