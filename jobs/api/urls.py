from django.urls import path
from rest_framework.routers import SimpleRouter

from jobs.api import batches, views

router = SimpleRouter()
router.register("jobs", views.Jobs, "job")

urlpatterns = [
    path("check/", views.Check.as_view(), name="check"),
    path("job-batches/", batches.Batches.as_view(), name="job-batches"),
    *router.urls,
]
