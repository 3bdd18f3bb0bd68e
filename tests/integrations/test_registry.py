import json
import os
import subprocess
import sys
from pkgutil import resolve_name

import pytest

from integrations.registry import FOLDERS, INTEGRATIONS
from tests.support import ROOT

START_WORKER = """
import json, sys
from headroom.celery import app
app.loader.import_default_modules()
import headroom.urls
beat = [entry["task"] for entry in app.conf.beat_schedule.values()]
print(json.dumps({"beat": beat, "tasks": list(app.tasks), "modules": list(sys.modules)}))
"""


def output_of(code, **variables):
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "headroom.settings"} | variables
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment))


def test_every_folder_that_declares_an_integration_is_listed():
    packages = (ROOT / "integrations").glob("*/__init__.py")
    assert {path.parent.name for path in packages if "INTEGRATION =" in path.read_text()} == set(FOLDERS)


@pytest.mark.parametrize("integration", INTEGRATIONS, ids=FOLDERS)
def test_the_code_that_a_declaration_names_exists(integration):
    names = [
        integration.importer and integration.importer.reader,
        integration.manifests and integration.manifests.render,
        integration.settings,
        integration.tasks,
        integration.signals,
        integration.node_section,
        *(route.view for route in (*integration.api_routes, *integration.admin_pages)),
    ]
    assert all(resolve_name(name) for name in names if name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "variable, task",
    [
        ("HEADROOM_KUBERNETES_IN_CLUSTER", "policies.tasks.mirror_cluster"),
        ("HEADROOM_DEMO", "dashboard.tasks.advance_demo"),
    ],
)
def test_every_beat_entry_names_a_registered_task_and_starting_loads_no_heavy_library(tmp_path, variable, task):
    started = output_of(START_WORKER, HEADROOM_DATA_DIR=str(tmp_path), **{variable: "1"})
    assert {task, "policies.tasks.start_mirrors"} <= set(started["beat"]) <= set(started["tasks"])
    assert not {"kubernetes", "openpyxl", "integrations.kubernetes.yaml_dump"} & set(started["modules"])


def test_the_declarations_are_read_without_django():
    modules = output_of("import json, sys, integrations.registry; print(json.dumps(list(sys.modules)))")
    assert not {"django", "yaml", "charset_normalizer"} & set(modules)
