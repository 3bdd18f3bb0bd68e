from django.contrib import admin
from django.urls import URLPattern, path
from unfold.admin import ModelAdmin

from policies.editor import editing, granting, pages, presets
from policies.models import Policy


@admin.register(Policy)
class PolicyAdmin(ModelAdmin):
    """A policy is a document with revisions, so none of the admin's own pages, which write rows, is served."""

    def get_urls(self) -> list[URLPattern]:
        routes = (
            ("", pages.overview, "policies_policy_changelist"),
            ("add/", editing.add, "policies_policy_add"),
            ("restore/<int:change_id>/", editing.add, "policy_restore"),
            ("presets/", presets.presets, "policy_presets"),
            ("exception/", granting.grant, "policy_exception"),
            ("<object_id>/change/", editing.change, "policies_policy_change"),
            ("<object_id>/history/", pages.history, "policies_policy_history"),
            ("<object_id>/delete/", pages.delete, "policies_policy_delete"),
        )
        return [path(route, self.admin_site.admin_view(view), name=name) for route, view, name in routes]
