"""This package says how much of the fleet was booked and used, how long jobs waited, and what they asked for."""
