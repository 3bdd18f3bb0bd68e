"""The files in deploy/, run as far as they can be without systemd or a container engine."""

import re
import shutil
import ssl
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import certifi
import httpx
import pytest

from tests.support import ROOT
from tests.support.programs import eventually, free_port, program, redis_server
from tests.support.proxy import nginx
from tests.support.server import HEADROOM, installation, serving

DEPLOY = ROOT / "deploy"
UNITS = [DEPLOY / "systemd" / f"headroom-{part}.service" for part in ("web", "worker", "beat")]
INSTALLED = "/opt/headroom/bin/headroom"
OTHER_SITE = "https://grafana.example.org"


@pytest.fixture(scope="module")
def deployed():
    """The units' own commands on Redis, behind nginx with TLS."""
    port = free_port()
    with ExitStack() as stack:
        settings = {"HEADROOM_PUBLIC_URL": f"https://localhost:{port}", "HEADROOM_CORS_ORIGINS": OTHER_SITE}
        server = stack.enter_context(installation(CELERY_BROKER_URL=stack.enter_context(redis_server()), **settings))
        for unit in UNITS:
            command = re.search(f"^ExecStart={INSTALLED} (.*)", unit.read_text(), re.MULTILINE)[1]
            process = stack.enter_context(server.launch(*command.replace("8000", str(server.port)).split()))
            stack.callback(process.terminate)
        stack.enter_context(nginx(server.folder, port=port, upstream=server.port))
        eventually(server.health)
        trust = ssl.create_default_context(cafile=server.folder / "fullchain.pem")
        server.browser = httpx.Client(
            base_url=settings["HEADROOM_PUBLIC_URL"], verify=trust, timeout=60, trust_env=False
        )
        yield server


def test_beat_reaches_a_separate_worker_through_redis(deployed):
    assert eventually(lambda: deployed.browser.get("/healthz").json()["worker_seen_at"])


def test_djangos_deployment_check_is_clean(deployed):
    done = deployed.command("manage", "check", "--deploy", "--fail-level", "WARNING")
    assert done.stdout == "System check identified no issues (0 silenced).\n", done.stderr


def test_a_user_logs_in_through_tls(deployed):
    deployed.user("ann", "operator", "long and odd")
    token = deployed.browser.get("/login/").cookies["csrftoken"]
    form = {"username": "ann", "password": "long and odd", "csrfmiddlewaretoken": token}
    assert deployed.browser.post("/login/", data=form, headers={"Origin": OTHER_SITE}).status_code == 403
    reply = deployed.browser.post("/login/", data=form, headers={"Origin": deployed.env["HEADROOM_PUBLIC_URL"]})
    assert reply.status_code == 302
    assert all("Secure" in cookie for cookie in reply.headers.get_list("Set-Cookie"))
    assert deployed.browser.get("/admin/").status_code == 200


def test_the_command_line_trusts_the_machines_own_authorities_and_no_others(deployed, tmp_path):
    client = {"HEADROOM_URL": deployed.env["HEADROOM_PUBLIC_URL"], "HEADROOM_TOKEN": deployed.token()}
    # With a bundle named, httpx does not read the folder: only the system's trust does.
    client |= {"SSL_CERT_FILE": certifi.where(), "SSL_CERT_DIR": str(tmp_path)}
    assert "CERTIFICATE_VERIFY_FAILED" in deployed.command("nodes", "--json", **client).stderr
    shutil.copy(deployed.folder / "fullchain.pem", tmp_path)
    subprocess.run([program("openssl"), "rehash", tmp_path], check=True)
    assert deployed.command("nodes", "--json", **client).stdout == "[]\n"


def test_plain_http_is_sent_to_the_public_address(deployed):
    reply = httpx.get(f"{deployed.url}/login/", timeout=60, trust_env=False)
    assert reply.headers["Location"] == f"{deployed.env['HEADROOM_PUBLIC_URL']}/login/"


@pytest.mark.parametrize(
    "origin, path, allowed",
    [
        (OTHER_SITE, "/api/v1/nodes/", OTHER_SITE),
        (OTHER_SITE, "/login/", None),
        ("https://x.example", "/metrics", None),
    ],
)
def test_a_listed_origin_may_read_the_api_and_nothing_else(deployed, origin, path, allowed):
    reply = deployed.browser.options(path, headers={"Origin": origin, "Access-Control-Request-Method": "GET"})
    assert reply.headers.get("Access-Control-Allow-Origin") == allowed
    assert "Access-Control-Allow-Credentials" not in reply.headers


def test_systemd_accepts_the_units(tmp_path):
    copies = [tmp_path / unit.name for unit in (DEPLOY / "systemd").iterdir()]
    for copy in copies:
        copy.write_text((DEPLOY / "systemd" / copy.name).read_text().replace(INSTALLED, HEADROOM))
    done = subprocess.run([program("systemd-analyze"), "verify", *copies], capture_output=True, text=True)
    assert done.returncode == 0 and "headroom" not in done.stderr, done.stderr


def test_compose_accepts_its_file():
    done = subprocess.run(
        [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--services"],
        env={"HEADROOM_PUBLIC_URL": "https://headroom.example.org", "POSTGRES_PASSWORD": "only-for-tests"},
        capture_output=True,
        text=True,
    )
    assert sorted(done.stdout.split()) == ["beat", "migrate", "postgresql", "proxy", "redis", "web", "worker"], done


@pytest.mark.slow
def test_the_wheel_serves_styled_pages_away_from_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    with (tmp_path / "installed/headroom/static/css/layout.css").open("a") as styles:
        styles.write("/* from the wheel */")
    with serving(PYTHONPATH=str(tmp_path / "installed")) as server, server.client() as client:
        assets = re.findall(r'"(/static/[^"]+)"', client.get(f"{server.url}/login/").text)
        replies = [client.get(server.url + asset) for asset in assets]
    assert {reply.status_code for reply in replies} == {200}
    assert any(reply.text.endswith("/* from the wheel */") for reply in replies)
