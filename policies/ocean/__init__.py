"""An Ocean node beside Headroom: its live mirror, and the stored policies as it sees them."""
