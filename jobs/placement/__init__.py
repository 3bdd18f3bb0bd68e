"""Where a job wastes least. No Django, and no clock."""
