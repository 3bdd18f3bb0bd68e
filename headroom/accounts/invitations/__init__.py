"""Brings people in from a pasted list, with a one-time link for each."""
