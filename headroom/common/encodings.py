"""Turns the bytes of a file that somebody saved into text."""

from charset_normalizer import from_bytes

ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
NOT_TEXT = "This is not text in UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8."


def decode(data: bytes) -> str | None:
    """Return the text, or None if it is in none of the encodings."""
    # A sample of one byte leaves the choice to which encodings can decode the file. With a larger one, the library
    # goes by how much the text resembles prose, and takes some tables in UTF-8 for Windows-1252.
    decoded = from_bytes(data, 1, 1, threshold=100, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    return None if decoded is None else str(decoded)
