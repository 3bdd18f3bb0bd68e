"""Reads and drives pages over HTTP."""

import html
import json
import re
from types import SimpleNamespace

from django.test import Client

from headroom.accounts.users import save_user


def client_as(name, role="submitter"):
    """A client that is logged in as that user, who is created if new."""
    client = Client()
    client.force_login(save_user(name=name, role=role), "django.contrib.auth.backends.ModelBackend")
    return client


def text_of(response):
    """What a reader sees, with single spaces between words."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def figures_of(response):
    """The page's Plotly figures, by id."""
    found = re.findall(r'class="plot" id="([^"]+)"[^>]*data-figure="([^"]*)"', response.text)
    return {name: json.loads(html.unescape(figure)) for name, figure in found}


def part_of(response, id):
    """The markup of the element with this id, as a response of its own. It is empty if there is no such element."""
    start = re.search(rf'<(\w+)[^<>]* id="{id}"', response.text)
    if start is None:
        return SimpleNamespace(text="")
    depth = 0
    for tag in re.compile(rf"<(/?){start[1]}\b[^>]*>").finditer(response.text, start.start()):
        depth += -1 if tag[1] else 1
        if not depth:
            break
    return SimpleNamespace(text=response.text[start.start() : tag.end()])


def read(response, id):
    """What a reader sees in the element with this id."""
    return text_of(part_of(response, id))


def links_in(response, id):
    return [html.unescape(link) for link in re.findall(r'<a [^>]*href="([^"]*)"', part_of(response, id).text)]
