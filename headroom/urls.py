from django.contrib import admin
from django.urls import include, path

from headroom.health.views import healthz

api = [
    path("", include("jobs.api.urls")),
    path("", include("dashboard.api.urls")),
]

urlpatterns = [
    path("api/v1/", include((api, "api"))),
    path("healthz", healthz, name="healthz"),
    path("", include("headroom.accounts.urls")),
    path("admin/", admin.site.urls),
    path("", include("dashboard.urls")),
]
