from django.urls import path

from dashboard.pages.fleet import fleet

urlpatterns = [
    path("", fleet, name="fleet"),
]
