"""What every subcommand works with: the alias, and output that is safe for a terminal or a script."""

import json
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.management import BaseCommand
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from django_resicache._ops.operations.keyspace import Advance, Keyspace

# Exit codes.
NOT_FOUND = FOUND_PROBLEMS = CANCELLED = 1
USAGE, UNREACHABLE, MISCONFIGURED = 2, 3, 4
INTERRUPTED = 130  # As a shell reports Ctrl-C.

NARROW = 120  # A terminal with fewer columns gets less detail.
LOG_EVERY_S = 10
_PIPE_WIDTH = 250


def plain(value: object, style: str = "") -> Text:
    """Keys are users' text: neither markup nor control characters in one may act on the terminal."""
    text = "-" if value is None else str(value)
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text), style)


class Invocation:
    """One run of a subcommand: its alias, and its output."""

    def __init__(self, command: BaseCommand, alias: str | None, *, as_json: bool, no_color: bool, unmask: bool) -> None:
        self._command = command
        self.chosen_alias = alias  # None without --cache. `flush` and `bloom` then cover every alias.
        self.keyspace = Keyspace(alias or DEFAULT_CACHE_ALIAS, unmask=unmask, progress=self.progress)
        self.as_json = as_json
        terminal = command.stdout.isatty()
        self.interactive = terminal and not as_json
        self.console = Console(force_terminal=terminal, no_color=no_color, width=None if terminal else _PIPE_WIDTH)

    def confirm(self, question: str) -> bool:
        self._command.stderr.write(f"{plain(question).plain} [y/N] ", style_func=str, ending="")
        self._command.stderr.flush()
        try:
            return input().strip().lower() in ("y", "yes")
        except (EOFError, KeyboardInterrupt):
            return False

    def warn(self, text: str) -> None:
        self._command.stderr.write(plain(text).plain)

    def show(self, *renderables: RenderableType) -> None:
        with self.console.capture() as capture:
            self.console.print(*renderables)
        self._command.stdout.write(capture.get(), ending="")
        self._command.stdout.flush()

    def say(self, text: str) -> None:
        self.show(plain(text))

    def say_unfolded(self, text: str) -> None:
        self._command.stdout.write(text)

    def json(self, data: object, indent: int | None = 2) -> None:
        self._command.stdout.write(json.dumps(data, indent=indent))
        self._command.stdout.flush()

    def json_list(self, items: Iterable[object]) -> None:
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
    def progress(self, what: str, total: int | None) -> Iterator[Advance]:
        """Gives a function that counts work done. The bar goes to standard error, if that is a terminal.

        With no bar, a job that names its items gets a plain line there now and then.
        """
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[done]}"),
            TimeElapsedColumn(),
            TextColumn("{task.fields[now_at]}", markup=False),
        )
        quiet = not (self._command.stderr.isatty() and sys.stderr.isatty())
        quiet |= self.as_json and self._command.stdout.isatty()  # The bar would be drawn among the items.
        with Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=quiet
        ) as bar:
            task_id = bar.add_task(what, total=total, done="", now_at="")
            (task,), ended = bar.tasks, threading.Event()

            def advance(count: int, now_at: str = "") -> None:
                shown = plain(now_at).plain or task.fields["now_at"]
                bar.update(task_id, advance=count, done=f"{task.completed + count:,.0f}", now_at=shown)

            def log() -> None:
                while not ended.wait(LOG_EVERY_S):
                    if quiet and task.fields["now_at"]:
                        line = f"{what}: {task.fields['done']} done, now at {task.fields['now_at']}"
                        self._command.stderr.write(line, style_func=str)

            # A thread, so that the line still comes while one item is stuck.
            threading.Thread(target=log, name="resicache-progress", daemon=True).start()
            try:
                yield advance
            finally:
                ended.set()
