"""The Jobs page, and the page of one job."""
