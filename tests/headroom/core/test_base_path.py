"""What must hold for Headroom to work under a path. tests/browser/test_under_a_path.py runs it there."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.urls import reverse

from headroom.core.web.base_path import absolute_url, reverse_with_base_path, split_path
from headroom.core.web.hosts import site_url
from tests.support import ROOT

PACKAGES = ("dashboard", "headroom", "integrations", "jobs", "nodes", "policies")


def lines_matching(pattern, *globs):
    files = (file for glob in globs for file in ROOT.glob(glob))
    return [
        f"{file}: {line.strip()}"
        for file in files
        for line in file.read_text().splitlines()
        if re.search(pattern, line)
    ]


def test_no_template_script_or_style_has_a_literal_path():
    assert lines_matching(r"""=["']/(?!/)""", "templates/**/*.html") == []
    assert lines_matching(r"""["'`]/(?:[a-z$?]|["'`])|path=/""", "static/js/*.js") == []
    assert lines_matching(r"""url\(["']?/""", "static/css/*.css") == []


def test_no_code_redirects_to_a_literal_path_or_adds_the_path_twice():
    twice = r"PUBLIC_URL(\}\{| \+ )"
    literal = r"""(redirect|Redirect)\(f?["']/|href=\\?["']/"""
    assert lines_matching(f"{twice}|{literal}", *(f"{package}/**/*.py" for package in PACKAGES)) == []


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("https://Lab.example.org/", "https://lab.example.org"),
        ("HTTPS://Lab.example.org:8443/Tools/head-room.2//", "https://lab.example.org:8443/Tools/head-room.2"),
        ("http://[::1]/a", "http://[::1]/a"),
    ],
)
def test_the_public_url_keeps_its_path(typed, meant):
    assert site_url(typed, setting="URL") == meant


@pytest.mark.parametrize(
    "typed", ["lab.org/a", "https:///a", *(f"https://a.org/{path}" for path in ("a b", "a?b", "../a", "a//b"))]
)
def test_an_address_that_cannot_be_served_is_refused_by_name(typed):
    with pytest.raises(ImproperlyConfigured, match="URL"):
        site_url(typed, setting="URL")


@pytest.mark.parametrize("script_name, path_info", [("", "/admin/admin/"), ("/admin", "/admin/")])
def test_the_path_is_taken_off_once_whichever_server_has_split_it(settings, script_name, path_info):
    settings.BASE_PATH = "/admin"
    environ = {"SCRIPT_NAME": script_name, "PATH_INFO": path_info}
    split_path(environ)
    assert (environ["SCRIPT_NAME"], environ["PATH_INFO"]) == ("/admin", "/admin/")


def test_a_link_has_the_path_once_in_any_thread(settings):
    settings.BASE_PATH = "/jobs"
    settings.PUBLIC_URL = "https://lab.example.org/jobs"

    def links():
        before = absolute_url(reverse("job", args=[7]))
        reverse_with_base_path()
        return reverse("job", args=[7]), before, absolute_url(reverse("job", args=[7]))

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(links).result() == ("/jobs/jobs/7/", *["https://lab.example.org/jobs/jobs/7/"] * 2)
