"""Defines `headroom agent`, which measures this machine and pushes its samples."""

import logging
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import click
from click.core import ParameterSource

from headroom.client import slurm_agent
from headroom.client.api import Api
from headroom.client.failures import Denied, Failure, InvalidInput, NotFound, Unreachable
from headroom.common.machine import local, nvml
from headroom.common.names import NAME, NAME_RULE
from headroom.common.samples import STALE_AFTER, Counters, Sample
from headroom.common.units import describe_all

BATCH = 200
MAX_CLOCK_SKEW = 5
"""If this machine's clock differs from the server's by more seconds than this, samples get the server's time."""
SOURCE = {"kind": "agent"}

log = logging.getLogger(__name__)
TIMEOUT = 10


class Agent:
    def __init__(self, api: Api, node: str, *, buffer: int, mountpoint: str | None = None) -> None:
        """At most `buffer` samples wait to be sent. Past that, the oldest are dropped."""
        self.api = api
        self.node = node
        self.mountpoint = mountpoint
        self.waiting: deque[Sample] = deque(maxlen=buffer)
        self.counters: Counters = {}
        self.registered = False
        self.had_cards = False
        self.clock_offset = 0.0
        self.last_logged: tuple[int, str] | None = None

    def measure(self) -> None:
        observation = local.observe(before=self.counters, mountpoint=self.mountpoint)
        sample = observation.sample
        self.counters = observation.counters
        if self.had_cards and not sample.cards and not sample.error:
            sample = replace(sample, error=nvml.NO_CARDS)
        self.had_cards |= bool(sample.cards)
        if (found := (len(sample.cards), sample.error)) != self.last_logged:
            log.info("%s", f"Found {describe_all(sample.capacity)}. {sample.error}".strip())
            self.last_logged = found
        if self.waiting:
            # Only the newest sample keeps its processes, so that a backlog still fits in memory and in a request.
            unsent = self.waiting[-1]
            self.waiting[-1] = replace(unsent, cards=tuple(replace(card, processes=None) for card in unsent.cards))
        self.waiting.append(sample)

    def deliver(self, *, seconds: float) -> None:
        """Send the waiting samples, oldest first, and start no request after `seconds`. Raise `Failure` on an error."""
        deadline = time.monotonic() + seconds
        if not self.registered:
            self._register()
        while self.waiting:
            self._send(list(islice(self.waiting, BATCH)))
            if time.monotonic() > deadline:
                return

    def _register(self) -> None:
        try:
            node = self.api.node(self.node)
        except NotFound:
            node = self.api.post("nodes/", {"name": self.node, "sources": [SOURCE]})
        if SOURCE not in (sources := node.get("sources", [])):
            node = self.api.request("PATCH", f"nodes/{self.node}/", json={"sources": [*sources, SOURCE]})
        self.registered = True
        log.info("Reporting as %s.", self.node)
        for warning in node.get("warnings", []):
            log.warning("%s", warning["message"])

    def _send(self, batch: list[Sample]) -> None:
        self._follow_server_clock()
        documents = [replace(sample, at=sample.at + self.clock_offset).document() for sample in batch]
        unsent: list[Sample] = []
        try:
            self.api.post(f"nodes/{self.node}/samples/", documents)
        except Failure as failure:
            self.registered = not isinstance(failure, NotFound)
            # A sample that the server names will never be taken, and must not hold up those behind it.
            refused = {field.partition(".")[0] for field in failure.fields}
            unsent = [sample for position, sample in enumerate(batch) if str(position) not in refused]
            if len(unsent) == len(batch):
                raise
            log.warning("Dropped %d samples that were refused. %s", len(batch) - len(unsent), failure.message)
        for _ in batch:
            self.waiting.popleft()
        self.waiting.extendleft(reversed(unsent))

    def _follow_server_clock(self) -> None:
        """Adopt the server's clock. A slow one would leave the node stale, and a fast one have samples refused."""
        skew = self.api.now().timestamp() - time.time()
        if abs(skew - self.clock_offset) > MAX_CLOCK_SKEW:
            self.clock_offset = skew if abs(skew) > MAX_CLOCK_SKEW else 0
            log.warning("The server's clock is %+.0f s from this machine's. Samples follow the server's.", skew)


@click.command()
@click.option("--node", envvar="HEADROOM_NODE", default=socket.gethostname, help="Its name; by default the host name.")
@click.option(
    "--interval",
    envvar="HEADROOM_COLLECT_SECONDS",
    type=click.FloatRange(0.1, STALE_AFTER / 2),
    default=15,
    show_default=True,
    help="Seconds between samples.",
)
@click.option(
    "--mountpoint",
    envvar="HEADROOM_MOUNTPOINT",
    type=click.Path(exists=True, readable=False),
    default="/",
    show_default=True,
    help="The filesystem that counts as its disk.",
)
@click.option(
    "--buffer",
    type=click.IntRange(1, 10**6),
    default=5760,
    show_default=True,
    help="Samples kept while the server cannot be reached.",
)
@click.option("--once", is_flag=True, help="Send one sample and end, to try the set-up.")
@click.option("--slurm", is_flag=True, help="Report the Slurm cluster that this machine logs in to, every 30 seconds.")
@click.option("--cluster", default="", help="With --slurm: its name in Headroom, if not its ClusterName.")
def agent(node: str, interval: float, mountpoint: str, buffer: int, once: bool, slurm: bool, cluster: str) -> None:
    """Register this machine and report its capacity and use.

    It needs HEADROOM_URL, and in HEADROOM_TOKEN an agent's token for this node, or with --slurm for the cluster.

    It creates the node, or adds itself to the sources of one that exists. If its clock is over 5 seconds from the
    server's, it dates samples by the server's.
    """
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    if cluster and not slurm:
        raise InvalidInput("--cluster goes with --slurm.")
    if not slurm and not NAME.match(node):
        raise InvalidInput(f"--node: {NAME_RULE}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if slurm:
            typed = click.get_current_context().get_parameter_source("interval") == ParameterSource.COMMANDLINE
            slurm_agent.mirror(cluster, interval if typed else slurm_agent.INTERVAL, once=once)
        else:
            report(Agent(Api(timeout=TIMEOUT), node, buffer=buffer, mountpoint=mountpoint), interval, once=once)


def report(reporter: Agent, interval: float, *, once: bool) -> None:
    """Measure and deliver at each interval. Only a refused token ends it, with a status that systemd leaves be."""
    last_failure = ""
    while True:
        began = time.monotonic()
        reporter.measure()
        try:
            reporter.deliver(seconds=interval)
        except Denied:
            raise Denied(
                f"HEADROOM_TOKEN is not an agent's token for {reporter.node}. "
                "If it is another node's, name that with --node. Or make one on the server: "
                f"headroom token agent-{reporter.node} --role agent --node {reporter.node}"
            ) from None
        except Failure as failure:
            if once:
                raise Unreachable(failure.message) from None
            if failure.message != last_failure:
                log.warning("%s Keeping up to %d samples.", failure.message, reporter.waiting.maxlen)
            last_failure = failure.message
        else:
            if last_failure:
                log.info("The server takes samples again.")
            last_failure = ""
        if once:
            return
        time.sleep(max(0, began + interval - time.monotonic()))
