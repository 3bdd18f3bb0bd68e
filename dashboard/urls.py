from django.urls import path

from dashboard.pages.fleet import fleet
from dashboard.pages.usage import usage_csv, usage_page

urlpatterns = [
    path("", fleet, name="fleet"),
    path("usage/", usage_page, name="usage"),
    path("usage.csv", usage_csv, name="usage_csv"),
]
