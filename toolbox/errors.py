"""Failures that are reported as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class DetboxError(Exception):
    """A failure whose message says all there is to know."""

    exit_code = 1


class UserError(DetboxError):
    """A mistake in the command, the config or the data. The message names the cause and the remedy."""

    exit_code = 2


class FileError(UserError):
    """One file cannot be read."""

    def __init__(self, file: object, reason: str, line: int | None = None) -> None:
        super().__init__(str(file), reason, line)
        self.file, self.reason, self.line = str(file), reason, line

    def __str__(self) -> str:
        return f"Cannot read {self.file}{f', line {self.line}' if self.line else ''}: {self.reason.rstrip('.')}."


class RefusedFile(FileError):
    """A file that is not damaged, but is past a limit or of a kind that is not read. It is never just skipped."""


def listing(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """The first few items, and how many were left out."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - most} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    if near:
        return f"Did you mean '{by_lower[near[0]]}'?"
    return f"Choose from: {listing(sorted(by_lower.values()), 30)}." if by_lower else "There are no choices."
