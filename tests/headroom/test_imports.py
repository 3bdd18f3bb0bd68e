import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from django.conf import settings

from tests.support.databases import clean_environment, migrated

ROOT = Path(__file__).parents[2]
PACKAGES = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"}

IMPORT_EVERYTHING = """
import gc, importlib, json, pathlib, sys, threading

def interpreter():
    return [threading.active_count(), gc.get_threshold(), gc.get_freeze_count(), sys.getswitchinterval()]

before = interpreter()
events = []
watched = {"socket.connect", "sqlite3.connect", "subprocess.Popen", "os.fork", "_thread.start_new_thread"}
sys.addaudithook(lambda event, arguments: event in watched and events.append([event, repr(arguments)]))
import django
django.setup()
for package in sys.argv[1:]:
    for path in pathlib.Path(package).rglob("*.py"):
        importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
print(json.dumps({"events": events, "before": before, "after": interpreter(), "modules": list(sys.modules)}))
"""

SERVE_ONE_REQUEST = """
import threading
from wsgiref.util import setup_testing_defaults
from headroom.wsgi import application

environ = {"PATH_INFO": "/healthz"}
setup_testing_defaults(environ)
for _ in range(2):
    application(environ, lambda status, headers: print(status))
from headroom.core.health.models import LastSeen
print(threading.active_count(), LastSeen.objects.get().name)
"""


def run(script, *arguments, data_dir):
    env = clean_environment() | {
        "DJANGO_SETTINGS_MODULE": "headroom.settings",
        "HEADROOM_DATA_DIR": str(data_dir),
        "HEADROOM_SECRET_KEY": "only-for-tests",
    }
    done = subprocess.run([sys.executable, "-c", script, *arguments], env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_importing_every_module_starts_no_thread_writes_no_file_and_connects_to_nothing(tmp_path):
    found = json.loads(run(IMPORT_EVERYTHING, *PACKAGES, data_dir=tmp_path))
    assert {"headroom.wsgi", "headroom.celery", "jobs.tasks"} <= set(found["modules"])
    assert found["events"] == []
    assert found["after"] == found["before"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_under_another_wsgi_server_the_first_request_starts_the_two_threads(tmp_path):
    with migrated(tmp_path, postgresql=False):
        assert run(SERVE_ONE_REQUEST, data_dir=tmp_path).splitlines() == ["200 OK", "200 OK", "3 web"]


def test_every_package_has_a_layer_and_follows_the_log_level():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = " ".join(linter["contracts"][0]["layers"]).split()
    assert set(linter["root_packages"]) == set(settings.OWN_PACKAGES) == PACKAGES
    assert {layer.partition(".")[0] for layer in layers} >= PACKAGES


@pytest.mark.slow
def test_the_log_level_applies_to_headrooms_own_loggers_only(tmp_path):
    script = """
import logging, os, django
os.environ["HEADROOM_LOG_LEVEL"] = "Debug"
django.setup()
print(*(logging.getLogger(name).isEnabledFor(logging.DEBUG) for name in ("jobs.scheduler", "django.db", "celery")))
"""
    assert run(script, data_dir=tmp_path).split() == ["True", "False", "False"]
