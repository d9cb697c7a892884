"""What every subcommand works with: the alias, and output that is safe for a terminal or a script."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from django_resicache._aliases import engine_of
from django_resicache._backend.engine import Engine
from django_resicache._operations import inspection
from django_resicache._operations.masking import SessionIds
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._store.names import MARKER
from django_resicache._store.scanning import Scan
from django_resicache.decorators._pages.keys import copies_of

# Exit codes.
NOT_FOUND = FOUND_PROBLEMS = CANCELLED = 1
USAGE, UNREACHABLE, MISCONFIGURED = 2, 3, 4

NARROW = 120  # A terminal with fewer columns gets less detail.
_PIPE_WIDTH = 250


def plain(value: object, style: str = "") -> Text:
    """Keys are users' text: neither markup nor control characters in one may act on the terminal."""
    text = "-" if value is None else str(value)
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text), style)


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


class Session:
    def __init__(
        self, command: BaseCommand, alias: str | None, as_json: bool, no_color: bool, *, unmask: bool = False
    ) -> None:
        self.alias, self.alias_given, self.as_json = alias or DEFAULT_CACHE_ALIAS, alias is not None, as_json
        self._command, self._unmask = command, unmask
        self.session_ids = SessionIds()
        terminal = command.stdout.isatty()
        self.interactive = terminal and not as_json
        self.console = Console(force_terminal=terminal, no_color=no_color, width=None if terminal else _PIPE_WIDTH)

    @property
    def engine(self) -> Engine:
        return engine_of(self.alias)

    @property
    def runtime(self) -> Runtime:
        return self.engine.runtime

    def masked(self, text: str) -> str:
        """A key or a tag as it may be printed."""
        return text if self._unmask else self.session_ids.mask(text)

    def final_key(self, given: str, version: int | None) -> bytes:
        """A key as the site writes it; or, if only that exists, as `keys` printed it."""
        names = [self.engine.names.key(given, version)]
        if version is None:
            with suppress(ImproperlyConfigured):
                names += filter(self.engine.everything().covers, [given.encode()])  # Never somebody else's key.
        reports = run(inspection.describe(self.runtime, names))
        return next((name for name, r in zip(names, reports, strict=True) if r.state != "missing" or r.lease), names[0])

    def confirm(self, question: str) -> bool:
        self._command.stderr.write(f"{plain(question).plain} [y/N] ", style_func=str, ending="")
        self._command.stderr.flush()
        try:
            return input().strip().lower() in ("y", "yes")
        except (EOFError, KeyboardInterrupt):
            return False

    def warn(self, text: str) -> None:
        self._command.stderr.write(plain(text).plain)

    def show(self, *renderables: Any) -> None:
        with self.console.capture() as capture:
            self.console.print(*renderables)
        self._command.stdout.write(capture.get(), ending="")
        self._command.stdout.flush()

    def say(self, text: str) -> None:
        self.show(plain(text))

    def json(self, data: Any, indent: int | None = 2) -> None:
        self._command.stdout.write(json.dumps(data, indent=indent))
        self._command.stdout.flush()

    def json_list(self, items: Iterable[Any]) -> None:
        """An item a line, as they come, so that memory stays flat."""
        self._command.stdout.write("[", ending="")
        for number, item in enumerate(items):
            self._command.stdout.write(("," if number else "") + "\n" + json.dumps(item), ending="")
        self._command.stdout.write("\n]")

    @staticmethod
    def table(
        headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None, *, wrap: Sequence[str] = ()
    ) -> Table:
        """If `wrap` names columns, only those give way in a narrow terminal."""
        table = Table(title=title and plain(title), title_justify="left", show_header=any(headings))
        for heading in headings:
            table.add_column(heading, overflow="fold", no_wrap=bool(wrap) and heading not in wrap)
        for row in rows:
            table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
        return table

    @contextmanager
    def progress(self, what: str, total: int | None = None) -> Iterator[Any]:
        """Gives a function that counts work done. The bar goes to standard error, if that is a terminal."""
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[done]}"),
            TimeElapsedColumn(),
        )
        quiet = not (self._command.stderr.isatty() and sys.stderr.isatty())
        quiet |= self.as_json and self._command.stdout.isatty()  # The bar would be drawn among the items.
        with Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=quiet
        ) as bar:
            task = bar.add_task(what, total=total, done="")
            yield lambda count: bar.update(task, advance=count, done=f"{bar.tasks[0].completed + count:,.0f}")

    def scan(self, glob: bytes) -> Iterator[list[bytes]]:
        scan = Scan(self.runtime.topology, glob)
        with self.progress("Scanning") as advance:
            while (names := run(scan.next())) is not None:
                advance(len(names))
                yield names

    def entries(self, *globs: bytes) -> Iterator[list[bytes]]:
        """Without the keys that we add."""
        return ([name for name in names if MARKER not in name] for glob in globs for names in self.scan(glob))

    def pages(self, url: str) -> Iterator[list[bytes]]:
        return self.entries(*map(self.engine.names.pattern, copies_of(url)))
