"""The Fleet and Node pages."""
