"""Says how large a request's body may be."""

MIB = 2**20
LIMITS = {"/api/v1/import/": 64 * MIB, "/admin/": 65 * MIB, "/api/": 8 * MIB, "": MIB}
"""The start of a request's path selects its limit. The admin's leaves room for a form around the largest import."""
BODY_ERROR = "headroom.body_error"
"""Under this key of a request's environ, the server leaves the error that kept it from reading the body."""


def limit_for(path: str) -> int:
    return next(limit for start, limit in LIMITS.items() if path.startswith(start))
