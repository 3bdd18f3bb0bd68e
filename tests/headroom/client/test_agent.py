"""The agent against the real API, reached in this process so that a test can cut the line."""

import subprocess
import sys
from dataclasses import replace

import httpx
import pytest
import time_machine
from django.utils import timezone

from headroom.accounts.models import Token
from headroom.client.api import Api
from headroom.client.commands import agent as agent_command
from headroom.client.commands.agent import Agent
from headroom.client.failures import Denied, NotFound, Unreachable
from headroom.common.samples import Sample
from headroom.common.units import describe_all
from nodes import inventory
from nodes.models import HistoryRow, Node
from tests.support.installations import another_installation
from tests.support.metering import add_node, ago, reading


class Line(httpx.BaseTransport):
    def __init__(self, api):
        self.api, self.fault, self.server_ahead = api, None, 0

    def handle_request(self, request):
        if self.fault == "down":
            raise httpx.ConnectError("Connection refused")
        if isinstance(self.fault, int):
            return httpx.Response(self.fault, text="<h1>A proxy's page</h1>")
        with time_machine.travel(ago(-self.server_ahead)):
            reply = self.api.generic(request.method, request.url.path, request.read(), "application/json")
            date = timezone.now().strftime("%a, %d %b %Y %H:%M:%S GMT")
        if self.fault == "reply lost":
            raise httpx.ReadTimeout("")
        return httpx.Response(reply.status_code, content=reply.content, headers={**reply.headers, "Date": date})


@pytest.fixture
def line(api_as, monkeypatch):
    monkeypatch.setenv("HEADROOM_URL", "http://headroom.test")
    return Line(api_as("agent-a", "agent", "a"))


def agent_on(line, node="a", buffer=1000):
    api = Api(anonymous=True)
    api.client = httpx.Client(transport=line, base_url=api.client.base_url)
    return Agent(api, node, buffer=buffer)


def report(agent):
    agent.measure()
    agent.deliver(seconds=60)


def stored():
    return [row.figures["cpu"][2] for row in HistoryRow.objects.order_by("at")]


@pytest.mark.slow
def test_an_agent_registers_its_machine_and_again_if_the_server_forgets_it(line, caplog):
    caplog.set_level("INFO", "headroom.client.commands.agent")
    agent = agent_on(line)
    report(agent)
    node = Node.objects.get()
    assert (node.sources, set(node.discovered) - {"gpu"}) == ([{"kind": "agent"}], {"cpu", "ram", "disk"})
    assert {"cpu", "ram", "disk"} <= set(reading().used)
    inventory.remove_node(node=node)
    with pytest.raises(NotFound):
        report(agent)
    report(agent)
    assert reading().at and not agent.waiting
    assert [line for line in caplog.messages if line.startswith("Found")] == [f"Found {describe_all(node.discovered)}."]


@pytest.mark.slow
def test_an_agent_joins_the_sources_of_a_node_that_exists(line):
    dcgm = {"kind": "dcgm", "url": "http://ann:s3cret@127.0.0.1:9400/metrics"}
    add_node(cpu=1, sources=[dcgm])
    report(agent_on(line))
    report(agent_on(line))
    node = Node.objects.get()
    assert (node.sources, node.capacity["cpu"]) == ([dcgm, {"kind": "agent"}], 1000)


def test_through_an_outage_it_keeps_the_newest_samples_and_stores_each_once(line):
    count = agent_command.BATCH + 50
    agent = agent_on(line, buffer=count)
    agent.deliver(seconds=60)
    agent.waiting.extend(Sample(ago(1000 - number).timestamp(), {"cpu": number}) for number in range(count + 7))
    for line.fault in ("down", 200, 403, 502, "reply lost"):
        with pytest.raises(Unreachable):
            agent.deliver(seconds=60)
    line.fault = None
    agent.deliver(seconds=60)
    assert (stored(), len(agent.waiting)) == (list(range(7, count + 7)), 0)


def test_a_refused_sample_is_dropped_and_holds_up_no_other(line, caplog):
    agent = agent_on(line)
    good = [Sample(ago(9 - number).timestamp(), {"cpu": number}) for number in range(3)]
    agent.waiting.extend([good[0], replace(good[1], at=1), good[2], replace(good[1], jobs={404: {"cpu": 1}})])
    agent.deliver(seconds=60)
    assert stored() == [0, 2]
    assert "older than any history" in caplog.text and "No job 404" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("ahead", [-3600, 3600])
def test_samples_follow_the_servers_clock(line, ahead):
    line.server_ahead = ahead
    report(agent_on(line))
    assert abs((reading().at - ago(-ahead)).total_seconds()) < 60


@pytest.mark.slow
def test_a_token_for_another_node_ends_the_agent_with_the_remedy(line):
    with pytest.raises(Denied, match=r"name that with --node.*--role agent --node b"):
        agent_command.report(agent_on(line, "b"), 60, once=True)


@pytest.mark.slow
def test_an_agent_rides_out_another_installation_but_not_a_revoked_token(line):
    agent = agent_on(line)
    report(agent)
    with another_installation(), pytest.raises(Unreachable, match="another installation"):
        report(agent)
    report(agent)
    assert not agent.waiting
    Token.objects.all().delete()
    with pytest.raises(Denied):
        report(agent)


def test_the_command_loads_nothing_of_the_server():
    script = (
        "import sys, headroom.client.commands.agent; print({'django', 'celery', 'numpy', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
