"""Words parts of messages."""

from collections.abc import Sequence


def first_few(items: Sequence[str], most: int) -> str:
    rest = len(items) - most
    return ", ".join(items[:most]) + (f" and {rest} more" if rest > 0 else "")


def layer_title(name: str, kind: str) -> str:
    """A Sequential only numbers its layers, and a number alone does not say what is meant."""
    return f"{kind} {name}" if name.replace(".", "").isdecimal() else name


def printable(text: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8, which JSON and CSV cannot hold."""
    return text.encode(errors="backslashreplace").decode()
