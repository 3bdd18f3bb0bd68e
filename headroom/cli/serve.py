"""Defines `headroom serve`, a small process that supervises all the others and loads no Django itself."""

import os
import socket
import sys
from urllib.parse import urlsplit

import click

from headroom.cli.parts import base_url, listen_options
from headroom.cli.startup import free_address
from headroom.cli.supervisor import Supervisor


@click.command()
@listen_options
@click.option("--demo", is_flag=True, help="Show a simulated GPU fleet, kept apart from your own data.")
def serve(host: str, port: int, workers: int, demo: bool) -> None:
    """Run the web server, the worker and beat, until interrupted."""
    address = free_address(host, port)
    if demo:
        os.environ["HEADROOM_DEMO"] = "1"
    with Supervisor() as supervisor:
        supervisor.complete("migrate", "--check-broker", "--no-link")
        web = supervisor.start("web", "--host", host, "--port", str(port), "--workers", str(workers))
        supervisor.start("worker", "--beat")
        while not accepts(address, port):
            supervisor.pause(0.05)
            if web.process.poll() is not None:
                raise SystemExit(1)
        public_url = os.environ.get("HEADROOM_PUBLIC_URL", "").strip()
        url = base_url(host, port) + urlsplit(public_url).path.rstrip("/")
        hint = "  Press Ctrl-C to stop it." if sys.stdout.isatty() else ""
        click.echo(f"Headroom{' (simulated fleet)' if demo else ''} is running at {url}/{hint}")
        supervisor.keep_running()


def accepts(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=1).close()
    except OSError:
        return False
    return True
