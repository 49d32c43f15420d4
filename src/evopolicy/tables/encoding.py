"""Bytes as text, for every text file that users bring."""

from charset_normalizer import from_bytes


def decoded(content: bytes) -> str:
    match = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if match is None:
        raise UnicodeError("it is not text in UTF-8, UTF-16 or Windows-1252")
    text = str(match)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
