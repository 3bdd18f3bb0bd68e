"""Turns a page into a report: one HTML file with the page's figures and charts, which needs no server or network."""

import re
from base64 import b64encode
from functools import wraps
from hashlib import sha256
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, Tag
from django.conf import settings
from django.contrib.staticfiles import finders
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from headroom.accounts.access import View

CONTROLS = "form, nav, button, input, select, textarea, script, template, .btn, .crumb, .toast, [data-screen-only]"
KEPT_ATTRIBUTES = re.compile(r"class|id|style|role|scope|(col|row)span|title|hidden|aria-.*|data-(label|figure)")
FONT = "vendor/inter/inter-latin-wght-normal.woff2"


def wants_report(request: HttpRequest) -> bool:
    return "report" in request.GET


def downloadable(view: View) -> View:
    """Answer `?report` with the page as a file, if the page offers that by including `parts/download_report.html`."""

    @wraps(view)
    def page_or_report(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response = view(request, *args, **kwargs)
        if not (wants_report(request) and isinstance(response, HttpResponse)):
            return response
        page = BeautifulSoup(response.content, "html.parser", from_encoding="utf-8")
        return _report(page) if page.select_one("#download-report") else response

    return page_or_report


def _report(page: BeautifulSoup) -> HttpResponse:
    main = page.select("main")[0]
    title = " ".join(main.select("h1")[0].get_text().split())
    # A served style sheet has a hash in its name, which its source has not.
    sheets = re.findall(r"\bcss/[\w-]+", " ".join(str(link["href"]) for link in page.select("link[rel=stylesheet]")))
    scripts = [_source("vendor/plotly/plotly-cartesian.min.js"), _chart_script()] if main.select(".plot") else []
    now = timezone.localtime(timezone.now(), settings.SITE_TIME_ZONE)
    context = {
        "title": title,
        "made_at": f"{now:%Y-%m-%d %H:%M}",
        "zone": settings.SITE_TIME_ZONE,
        "content": _without_controls(main),
        "styles": _styles([*sheets, "css/report"]),
        "scripts": scripts,
        "script_hashes": [b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
    }
    filename = f"headroom-{slugify(title)[:60]}-{now:%Y-%m-%d}.html"
    headers = {"Content-Disposition": content_disposition_header(True, filename)}
    return HttpResponse(render_to_string("report.html", context), headers=headers)


def _without_controls(main: Tag) -> str:
    """Return the markup with links as plain words, folded parts open, and times in the site's zone."""
    for control in main.select(CONTROLS):
        control.extract()
    for time in main.select("time[datetime]"):
        if moment := parse_datetime(str(time["datetime"])):
            time.string = f"{moment.astimezone(settings.SITE_TIME_ZONE):%Y-%m-%d %H:%M}"
    for tag in main.select("*"):
        tag.name = {"a": "span", "details": "div", "summary": "h3"}.get(tag.name, tag.name)
        tag.attrs = {name: value for name, value in tag.attrs.items() if KEPT_ATTRIBUTES.fullmatch(name)}
    return main.decode_contents()


def _styles(sheets: list[str]) -> str:
    font = f"data:font/woff2;base64,{b64encode(_file(FONT).read_bytes()).decode()}"
    styles = "\n".join(_source(f"{sheet}.css") for sheet in sheets).replace(f"../{FONT}", font)
    # Paper is as narrow as a phone, but keeps the wide layout.
    return styles.replace("@media (max-width", "@media screen and (max-width")


def _chart_script() -> str:
    """Return the modules as one, since a file on disk cannot import another."""
    modules = "\n".join(_source(f"js/{name}.js") for name in ("report", "heatmap", "charts"))
    return re.sub(r"(?m)^import .*$", "", modules)


def _source(name: str) -> str:
    return _file(name).read_text("utf-8")


def _file(name: str) -> Path:
    return Path(str(finders.find(name)))
