import pytest

from tests.support.api_driver import ok


@pytest.fixture
def log(api):
    """`log(kind="node")` returns those entries, newest first."""
    return lambda **query: ok(api.get("/api/v1/changes/", query))["results"]
