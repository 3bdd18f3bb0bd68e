"""Serves the "What if?" pages, on which operators replay past jobs under other policies and nodes."""
