"""Mixed operations against a Headroom whose parts keep being killed, and an independent check of the outcome."""
