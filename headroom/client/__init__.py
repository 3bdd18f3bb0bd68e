"""The command line's side of the REST API. It knows no Django, so that it starts quickly."""
