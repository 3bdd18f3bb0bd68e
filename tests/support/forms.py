"""Reads a page's form as a browser would submit it."""

import re
from html import unescape
from html.parser import HTMLParser


class Inputs(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values = {}
        self.inert = 0
        self.select = self.textarea = None

    def handle_starttag(self, tag, attributes):
        attrs = dict(attributes)
        self.inert += tag == "template"
        if self.inert:
            return
        if tag == "input" and "name" in attrs:
            ticked = attrs.get("type") in ("checkbox", "radio")
            if "checked" in attrs or not ticked:
                value = attrs.get("value", "on" if ticked else "")
                self.values.setdefault(attrs["name"], []).append(re.sub("[\r\n]", "", value))
        elif tag == "select":
            self.select = attrs["name"]
        elif tag == "option" and ("selected" in attrs or self.select not in self.values):
            self.values[self.select] = [attrs["value"]]
        elif tag == "textarea":
            self.textarea = attrs["name"]

    def handle_data(self, text):
        if self.textarea:
            self.values[self.textarea] = [re.sub("\r\n|\r|\n", "\r\n", text.removeprefix("\n"))]

    def handle_endtag(self, tag):
        self.inert -= tag == "template"
        self.textarea = None


def inputs_of(response):
    parser = Inputs()
    parser.feed(response.text)
    return {name: values[0] if len(values) == 1 else values for name, values in parser.values.items()}


def errors_of(response):
    """The messages shown at fields and at lists of rows, by input name or by the list's path."""
    found = {}
    for name, message in re.findall(r'<a href="#id_([^"]*)" data-problem="([^"]*)"', response.text):
        assert f"<li>{message}</li>" in response.text or "preview-notice" in response.text[:200]
        found[name] = f"{found.get(name, '')} {unescape(message)}".strip()
    return found
