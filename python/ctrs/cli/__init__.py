"""The `ctrs` command.

`commands` and `options` declare the interface and import only click, so that `--help` is fast.
The other modules implement the commands, reading with `ctrs.io` and writing with `output`.
"""

from ctrs.cli.commands import main

__all__ = ["main"]
