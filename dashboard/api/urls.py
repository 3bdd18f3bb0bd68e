from django.urls import path

from dashboard.api import imports

urlpatterns = [
    path("import/<slug:kind>/", imports.ImportView.as_view(), name="import"),
]
