from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import TemplateView

from dashboard.api.exports import Metrics
from headroom.api.schema import SchemaView
from headroom.health.views import healthz
from headroom.web import problems

api = [
    path("", include("jobs.api.metering")),
    path("", include("jobs.api.urls")),
    path("", include("dashboard.api.urls")),
]

urlpatterns = [
    path("api/v1/", include((api, "api"))),
    path("api/schema/", SchemaView.as_view(), name="schema"),
    path("api/docs/", TemplateView.as_view(template_name="api_reference.html"), name="api-docs"),
    path("metrics", Metrics.as_view(), name="metrics"),
    path("healthz", healthz, name="healthz"),
    path("", include("headroom.accounts.urls")),
    path("admin/", include("policies.imports.pages")),
    path("admin/", admin.site.urls),
    path("", include("dashboard.urls")),
    re_path("^api/", problems.unknown_api_path),
]

handler400 = problems.bad_request
handler500 = problems.server_error
