"""The "Will it run?" page."""
