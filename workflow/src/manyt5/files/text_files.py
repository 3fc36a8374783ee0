"""This module reads the small text files that people edit, in whatever encoding they have."""

import codecs
from pathlib import Path

from manyt5.files.errors import UserError

# UTF-32's mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def wide_encoding(head: bytes) -> str | None:
    """Gives the UTF-16 or UTF-32 codec for a file that starts with `head`, if it needs one."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if len(head) >= 4 and not any(head[1:4:2]) and all(head[0:4:2]):
        return "utf-16-le"
    if len(head) >= 4 and not any(head[0:4:2]) and all(head[1:4:2]):
        return "utf-16-be"
    return None


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Gives the file's text, with `\\n` for every line ending.

    A file of more than `max_bytes` is refused, and the rest of it is not read.
    """
    try:
        with path.open("rb") as file:
            content = file.read(-1 if max_bytes is None else max_bytes + 1)
    except FileNotFoundError:
        raise UserError(
            f"{path} does not exist; run this in a campaign's folder (`manyt5 init DIR` makes one)"
        ) from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a spreadsheet's own format; save it as text, in UTF-8")
    if max_bytes is not None and len(content) > max_bytes:
        raise UserError(
            f"{path} is larger than its limit of {max_bytes:,} bytes; check that it is the right "
            "file, and shorten it"
        )
    try:
        text = content.decode(wide_encoding(content) or "utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path} line {line}: not {error.encoding}; save it as UTF-8") from None
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
