"""The admin's pages for policies."""
