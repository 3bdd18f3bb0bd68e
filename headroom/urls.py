from django.contrib import admin
from django.urls import include, path

api = [
    path("", include("policies.api.urls")),
    path("", include("jobs.api.urls")),
    path("", include("dashboard.api.urls")),
]

urlpatterns = [
    path("api/v1/", include((api, "api"))),
    path("admin/", admin.site.urls),
    path("", include("dashboard.urls")),
]
