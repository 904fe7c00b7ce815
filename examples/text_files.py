"""Reading a text file as people save it, for the examples that train on one."""

import codecs
import os
import unicodedata
from pathlib import Path

BYTE_ORDER_MARKS = {  # the mark of UTF-32 starts like that of UTF-16, so it comes first
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


class BadInput(Exception):
    """Something that the user can put right, said in one line."""


def read_text(path: Path) -> str:
    try:
        data = Path(os.path.expanduser(path)).read_bytes()  # most shells leave the ~ in TEXT=~/a
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    encoding = next(
        (name for marks, name in BYTE_ORDER_MARKS.items() if data.startswith(marks)), "utf-8-sig"
    )
    advice = "it is binary, or in another encoding; save it as UTF-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not valid text at byte {error.start}: {advice}") from None
    if "\0" in text:
        raise BadInput(f"{path} holds NUL bytes: {advice}")
    if not text.strip():
        raise BadInput(f"{path} is empty")
    # An accented letter is one character, however the file spells it.
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")
