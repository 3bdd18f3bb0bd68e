"""`headroom run`: a command that lives exactly as long as its job."""
