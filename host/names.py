"""Names that came from the file system."""


def printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which JSON and CSV cannot."""
    return text.encode(errors="backslashreplace").decode()
