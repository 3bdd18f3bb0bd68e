from django.urls import path

from dashboard.pages.fleet import fleet
from dashboard.pages.previews import policy_preview, preset_preview
from dashboard.pages.usage import usage_csv, usage_page

urlpatterns = [
    path("", fleet, name="fleet"),
    path("usage/", usage_page, name="usage"),
    path("usage.csv", usage_csv, name="usage_csv"),
    path("previews/policy/", policy_preview, name="policy_preview"),
    path("previews/policy/<int:pk>/", policy_preview, name="policy_preview"),
    path("previews/preset/<slug:key>/", preset_preview, name="preset_preview"),
]
