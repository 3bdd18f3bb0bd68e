"""The client's wheel, in an environment that holds only the dependencies which it declares."""

import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from headroom import __version__
from tests.support import ROOT


def dependencies(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]


def link_installed(requirements, site_packages):
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            installed = distribution(requirement.name)
            for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (site_packages / top).exists():
                    (site_packages / top).symlink_to(installed.locate_file(top))
            link_installed(installed.requires or (), site_packages)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT / "client", check=True
    )
    return folder / f"headroom_client-{__version__}-py3-none-any.whl"


@pytest.fixture
def site_packages(wheel, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    (folder,) = tmp_path.glob("venv/lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    link_installed(dependencies(ROOT / "client"), folder)
    return folder


@pytest.fixture
def python(site_packages, tmp_path):
    def run(*arguments, env=None):
        command = [tmp_path / "venv/bin/python", "-I", *arguments]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run


def test_it_asks_for_the_same_versions_as_the_server():
    assert set(dependencies(ROOT / "client")) <= set(dependencies(ROOT))


@pytest.mark.slow
def test_it_lists_its_commands_and_says_what_a_server_command_needs(python):
    assert python("-m", "headroom", "--version").stdout == f"headroom, version {__version__}\n"
    usage = python("-m", "headroom", "--help").stdout
    assert "  agent " in usage and "  serve " not in usage
    refused = python("-m", "headroom", "serve", "--port", "1")
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 2 and "pip install ." in line


def test_it_reports_a_node_and_runs_a_job_there(python, lab):
    agent = lab.env | {"HEADROOM_TOKEN": lab.server.tokens["root"]}
    assert python("-m", "headroom", "agent", "--node", "laptop", "--once", env=agent).returncode == 0
    assert "laptop" in python("-m", "headroom", "nodes", env=lab.env).stdout
    ran = python("-m", "headroom", "run", "--node", lab.node, "--cpu", "1", "--", "echo", "hello", env=lab.env)
    assert (ran.returncode, ran.stdout) == (0, "hello\n")


def test_the_full_package_can_be_installed_beside_it_and_is_then_the_one_used(python, site_packages):
    (site_packages / "headroom").symlink_to(ROOT / "headroom")
    found = python("-c", "import headroom.client.api as module; print(module.__file__)").stdout
    assert found == f"{site_packages}/headroom/client/api.py\n"
