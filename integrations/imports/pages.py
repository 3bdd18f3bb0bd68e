"""Serves the admin's page for importing a file.

The file stays in the browser between its preview and its import, and is sent again. It is not kept here.
"""

from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from headroom.accounts.access import Caller
from headroom.common.names import NAME
from headroom.common.slurm import CLUSTER_NAME, CLUSTER_NAME_RULE
from headroom.core.errors import HeadroomError
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.drafts import form_for
from headroom.core.forms.local_time import known_zones
from headroom.core.forms.repeats import earlier_outcome, keep_outcome
from integrations.imports import preview
from integrations.imports.apply import OutdatedPlan, apply_import
from integrations.imports.contents import DAY_FIRST, MONTH_FIRST, read_file
from integrations.imports.plan import ValidatedContents, plan, validate
from integrations.registry import IMPORTERS
from nodes.models import Node

SUGGESTED_NODES = 200
JOB_OPTIONS = ("time_zone", "date_order", "cluster")


class ImportForm(forms.Form):
    kind = forms.ChoiceField(choices=[(name, importer.title) for name, importer in IMPORTERS.items()])
    file = forms.FileField(required=False, error_messages={"empty": "The file is empty."})
    pasted = forms.CharField(
        required=False,
        strip=False,  # A table's first cell may be empty.
        label="Or paste it",
        help_text="Such as a table copied from a wiki or a spreadsheet.",
        widget=forms.Textarea({"rows": 4, "wrap": "off", "spellcheck": "false"}),
    )
    node = forms.RegexField(
        NAME,
        max_length=253,
        strip=True,
        required=False,
        label="Only for this node",
        help_text="For Ocean and BOINC. Left empty, their policies apply to every node.",
        error_messages={"invalid": "A node's name holds only letters, digits and . _ : -"},
        widget=forms.TextInput({"list": "node-names", "autocomplete": "off"}),
    )
    time_zone = forms.CharField(
        required=False,
        initial=lambda: settings.SITE_TIME_ZONE.key,
        help_text="For times that name none. sacct prints those of the machine that it ran on.",
        widget=forms.TextInput({"list": "time-zones", "autocomplete": "off"}),
    )
    date_order = forms.ChoiceField(
        required=False,
        label="03/04 means",
        choices=[("", "What the other dates show"), (DAY_FIRST, "3 April"), (MONTH_FIRST, "March 4")],
    )
    cluster = forms.RegexField(
        CLUSTER_NAME,
        strip=True,
        required=False,
        help_text="Where the jobs ran. Name it if you import from several places.",
        error_messages={"invalid": CLUSTER_NAME_RULE},
    )
    shown = forms.CharField(required=False)
    """This is the fingerprint of the plan that the operator has agreed to."""

    def clean(self) -> None:
        if self.errors:
            return
        given = [self.cleaned_data["file"], self.cleaned_data["pasted"].strip()]
        if all(given):
            raise forms.ValidationError("There is both a file and pasted text. Clear the text to use the file.")
        if not any(given):
            raise forms.ValidationError("Choose a file, or paste its text.")

    def validated(self) -> ValidatedContents:
        importer = IMPORTERS[self.cleaned_data["kind"]]
        file = self.cleaned_data["file"]
        node = self.cleaned_data["node"] if importer.brings_policies else ""
        data = file.read(importer.max_bytes + 1) if file else self.cleaned_data["pasted"].encode()
        options = {name: self.cleaned_data[name] for name in JOB_OPTIONS if importer.brings_past_jobs}
        return validate(read_file(importer, data, node=node, **options))


def import_file(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        form = form_for(request, ImportForm)
        kind = form.initial.get("kind") or request.GET.get("kind")
        chosen = kind if kind in IMPORTERS else next(iter(IMPORTERS))
        context = {"form": form, "kinds": IMPORTERS, "chosen": chosen, "time_zones": sorted(known_zones())}
        return render_page(request, "admin/imports/import.html", "Import", **context)
    if imported := earlier_outcome(request):
        return HttpResponse(imported)
    form = ImportForm(request.POST, request.FILES)
    try:
        problems = [str(problem) for problems in form.errors.values() for problem in problems]
        context = {"problems": problems} if problems else _outcome(form, Caller.of(request).name)
    except HeadroomError as error:
        context = {"problems": [error.detail]}
    response = render(request, "admin/imports/outcome.html", context)
    if context.get("done"):
        keep_outcome(request, response.text)
    return response


def _outcome(form: ImportForm, author: str) -> dict[str, Any]:
    """Return the template's values for a preview, or for the import if the operator has agreed to one."""
    validated = form.validated()
    shown = form.cleaned_data["shown"]
    outdated = False
    if shown:
        title = IMPORTERS[form.cleaned_data["kind"]].title
        try:
            changes = apply_import(validated=validated, title=title, author=author, now=timezone.now(), agreed=shown)
        except OutdatedPlan as error:
            changes = error.current
            outdated = True
    else:
        changes = plan(validated).with_warnings()
    counts = changes.counts()
    nodes = preview.node_rows(changes)
    is_mirrored = any(change.entry.mirrored for change in changes.nodes)
    return {
        "done": bool(shown) and not outdated,
        "outdated": outdated,
        "worthwhile": not changes.unchanged or is_mirrored or bool(changes.past_jobs and changes.past_jobs.new),
        "period": changes.past_jobs and changes.past_jobs.period,
        "counts": {what: preview.in_words(count) for what, count in counts.items()},
        "nodes": nodes,
        "more_nodes": counts["nodes"]["added"] + counts["nodes"]["changed"] - len(nodes),
        "policies": preview.policy_rows(changes),
        "notes": changes.notes,
        "warnings": changes.warnings,
        "fingerprint": changes.fingerprint(),
    }


def render_page(request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
    """Render a page that extends `admin/imports/base.html`, whose `node-names` list suggests nodes."""
    names = Node.objects.values_list("name", flat=True)[:SUGGESTED_NODES]
    return admin_page(request, template, title, node_names=names, **context)
