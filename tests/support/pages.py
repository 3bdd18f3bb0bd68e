"""Reads and drives pages over HTTP."""

import html
import json
import re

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
    found = re.findall(r'class="chart" id="([^"]+)"[^>]*data-figure="([^"]*)"', response.text)
    return {name: json.loads(html.unescape(figure)) for name, figure in found}
