"""Asks for confirmation on one page before the admin deletes a row or a selection."""

from collections.abc import Sequence
from typing import Any

from django.contrib import messages
from django.contrib.admin.utils import model_ngettext, unquote
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from unfold.admin import ModelAdmin

from headroom.core.errors import HeadroomError
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.questions import Question, ask_first

MOST_NAMED = 50


class DeletingAdmin(ModelAdmin):
    deletion_verb = "Delete"
    deletion_done = "Deleted"
    deletion_note = ""
    """This sentence says what else is deleted with a row."""

    def deletion_warnings(self, request: HttpRequest, rows: Sequence[Any]) -> list[str]:
        """Return the consequences that the operator has to have seen."""
        return []

    def deletion_refusals(self, rows: Sequence[Any]) -> list[str]:
        """Return a sentence for each reason why the rows must stay."""
        return []

    def name_of(self, row: Any) -> str:
        return str(row)

    def get_actions(self, request: HttpRequest) -> Any:
        actions = super().get_actions(request)
        if "delete_selected" in actions:
            title = f"{self.deletion_verb} selected %(verbose_name_plural)s"
            actions["delete_selected"] = (DeletingAdmin._delete_selected, "delete_selected", title)
        return actions

    def _delete_selected(self, request: HttpRequest, rows: QuerySet) -> HttpResponse:
        return self._delete(request, list(rows), back=request.get_full_path())

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        row = self.get_object(request, unquote(object_id))
        return self._delete(request, [row] if row else [], back=self.url_of("changelist"))

    def url_of(self, page: str) -> str:
        return reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_{page}")

    def _delete(self, request: HttpRequest, rows: list[Any], *, back: str) -> HttpResponse:
        if not rows:
            messages.info(request, "That is already gone.")
            return redirect(back)
        if not all(self.has_delete_permission(request, row) for row in rows):
            raise PermissionDenied
        names = [self.name_of(row) for row in rows]
        what = names[0] if len(rows) == 1 else f"{len(rows):,} {model_ngettext(self.opts, len(rows))}"
        refusals = self.deletion_refusals(rows)
        warnings = self.deletion_warnings(request, rows)
        confirmed = "post" in request.POST
        if confirmed and not refusals and not ask_first(request, warnings):
            try:
                with transaction.atomic():
                    self.delete_queryset(request, self.model.objects.filter(pk__in=[row.pk for row in rows]))
            except HeadroomError as error:
                refusals = [error.detail]
            else:
                messages.success(request, f"{self.deletion_done} {what}.")
                return redirect(back)
        question = Question(f"{self.deletion_verb} {what}?", warnings, self.deletion_verb, "agreed")
        return admin_page(
            request,
            "admin/deletion.html",
            question.heading,
            opts=self.opts,
            question=question,
            rows=rows,
            names=names[:MOST_NAMED] if len(rows) > 1 else [],
            more=len(names[MOST_NAMED:]),
            note=self.deletion_note,
            refusals=refusals,
            asked_again=confirmed,
            back=back,
        )
