import gzip
import re
import subprocess
import sys
from urllib.parse import urljoin

import pytest

from tests.support.databases import clean_environment
from tests.support.server import Server

COLLECT = """
import os, django
from django.conf import settings
django.setup()
settings.STATICFILES_DIRS = [os.environ["SOURCE"]]
settings.STATICFILES_FINDERS = ["django.contrib.staticfiles.finders.FileSystemFinder"]
from django.templatetags.static import static
from headroom.core.web.static import collect_static_files
collect_static_files()
print(static("a.css"))
"""


def test_what_a_page_and_its_scripts_load_is_compressed_and_cached_for_ever(db, client, settings):
    del settings.WHITENOISE_AUTOREFRESH
    urls = re.findall(r'"(/static/[^"]+\.(?:js|css))"', client.get("/login/").text)
    charts = next(url for url in urls if "/charts." in url)
    linked = re.findall(r'"(\.\.?/[^"]+\.js)"', client.get(charts).getvalue().decode())
    assert any("plotly" in link for link in linked)
    for url in [*urls, *(urljoin(charts, link) for link in linked)]:
        compressed = client.get(url, headers={"Accept-Encoding": "gzip"})
        plain = client.get(url).getvalue()
        assert "immutable" in compressed["Cache-Control"], url
        if len(plain) > 1000:
            assert gzip.decompress(compressed.getvalue()) == plain, url


@pytest.fixture
def collect(tmp_path):
    """Collect tmp_path/source in several processes at once, and return the file that they all link to."""
    (tmp_path / "source").mkdir()
    env = clean_environment() | {
        "DJANGO_SETTINGS_MODULE": "headroom.settings",
        "HEADROOM_DATA_DIR": str(tmp_path),
        "SOURCE": str(tmp_path / "source"),
    }

    def run(processes=1):
        command = [sys.executable, "-c", COLLECT]
        started = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for _ in range(processes)]
        (url,) = {process.communicate()[0].strip() for process in started}
        return tmp_path / url.lstrip("/")

    return run


@pytest.mark.slow
def test_files_are_collected_once_and_again_only_when_one_has_changed(collect, tmp_path):
    (tmp_path / "source/a.css").write_text("old")
    old = collect(processes=2)
    assert old.read_text() == "old"
    written_at = old.stat().st_mtime_ns
    assert collect().stat().st_mtime_ns == written_at
    (tmp_path / "source/a.css").write_text("new")
    assert collect().read_text() == "new" and not old.exists()


@pytest.mark.slow
def test_a_data_folder_that_cannot_take_the_files_stops_the_web_server_with_one_line(tmp_path):
    (tmp_path / "data/static.checksum").mkdir(parents=True)
    server = Server(tmp_path)
    done = server.command("web", "--port", str(server.port))
    assert done.returncode == 1
    assert re.fullmatch("Error: Cannot collect the static files .*static.checksum'\n", done.stderr)
