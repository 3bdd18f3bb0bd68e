"""Tells operators of troubled nodes, and users of their jobs. Admission knows nothing of it."""
