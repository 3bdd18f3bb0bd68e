from pkgutil import resolve_name

from django.urls import path

from dashboard.pages.calendar.views import calendar_page
from dashboard.pages.embed import embed_page
from dashboard.pages.fleet.node import cancel_maintenance, clear_use, node_page, plan_maintenance, set_state
from dashboard.pages.fleet.overview import add_this_machine, fleet_page
from dashboard.pages.jobs.job import end_job, job_page
from dashboard.pages.jobs.overview import jobs_page
from dashboard.pages.limits import limits_page
from dashboard.pages.mail import mail_page
from dashboard.pages.previews import import_preview, policy_preview, policy_warnings, preset_preview
from dashboard.pages.submit.views import check_page, submit
from dashboard.pages.usage import usage_csv, usage_page
from dashboard.pages.what_if.editor import back_to_editor, open_proposed, try_draft
from dashboard.pages.what_if.views import cancel_run, run_page, what_if_page
from integrations.registry import PAGES
from jobs import lifecycle

urlpatterns = [
    path("", fleet_page, name="fleet"),
    path("first-run/this-machine/", add_this_machine, name="add_this_machine"),
    path("nodes/<name>/", node_page, name="node"),
    path("nodes/<name>/drain/", set_state, {"state": "draining"}, name="node_drain"),
    path("nodes/<name>/open/", set_state, {"state": "open"}, name="node_open"),
    path("nodes/<name>/clear/", clear_use, name="node_clear"),
    path("nodes/<name>/maintenance/", plan_maintenance, name="node_maintenance"),
    path("nodes/<name>/maintenance/<int:window_id>/cancel/", cancel_maintenance, name="node_maintenance_cancel"),
    path("calendar/", calendar_page, name="calendar"),
    path("limits/", limits_page, name="limits"),
    path("embed/", embed_page, name="embed"),
    path("will-it-run/", check_page, name="check"),
    path("will-it-run/submit/", submit, name="submit"),
    path("jobs/", jobs_page, name="jobs"),
    path("jobs/<int:pk>/", job_page, name="job"),
    path("jobs/<int:pk>/finish/", end_job, {"end": lifecycle.finish}, name="job_finish"),
    path("jobs/<int:pk>/cancel/", end_job, {"end": lifecycle.cancel}, name="job_cancel"),
    path("usage/", usage_page, name="usage"),
    path("usage.csv", usage_csv, name="usage_csv"),
    path("usage/what-if/", what_if_page, name="what_if"),
    path("usage/what-if/draft/", try_draft, name="what_if_draft"),
    path("usage/what-if/<int:pk>/", run_page, name="what_if_run"),
    path("usage/what-if/<int:pk>/cancel/", cancel_run, name="what_if_cancel"),
    path("usage/what-if/<int:pk>/editor/", back_to_editor, name="what_if_editor"),
    path("usage/what-if/<int:pk>/policies/<int:index>/", open_proposed, name="what_if_proposed"),
    path("account/mail/", mail_page, name="mail"),
    path("previews/policy/", policy_preview, name="policy_preview"),
    path("previews/policy/<int:pk>/", policy_preview, name="policy_preview"),
    path("previews/preset/<slug:key>/", preset_preview, name="preset_preview"),
    path("previews/import/", import_preview, name="import_preview"),
    path("previews/warnings/", policy_warnings, name="policy_warnings"),
    *(path(page.path, resolve_name(page.view), name=page.name) for page in PAGES),
]
