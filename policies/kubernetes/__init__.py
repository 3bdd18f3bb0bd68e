"""The live mirror of a Kubernetes cluster."""
