"""Diagnostic messages of the commands."""

import warnings

import click


class Note(UserWarning):
    """Describes how the input was interpreted. Printed only after the command succeeds."""


def emit_note(text: str) -> None:
    warnings.warn(text, Note, stacklevel=2)


def print_message(kind: str, text: str) -> None:
    """Print one line to standard error immediately."""
    click.echo(f"ctrs: {kind}: {' '.join(line.strip() for line in text.splitlines())}", err=True)
