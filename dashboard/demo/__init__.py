"""Simulates the fleet of `headroom serve --demo`."""
