"""Results to stdout, logs to stderr."""

import json
import logging
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone

import click

log = logging.getLogger("boxcar")

_STEPS_A_FILE = 1000


class _TextFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        lines = [prefix + record.getMessage(), *getattr(record, "fields", {}).get("lines", ())]
        return "\n".join(map(printable, lines))


class _JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc)
        return json.dumps(
            {
                "time": time.isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
                "source": record.name,
                "message": record.getMessage(),
                **getattr(record, "fields", {}),
            }
        )


def start_logging(log_format: str = "text", verbose: bool = False) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormat() if log_format == "json" else _TextFormat())
    log.handlers[:] = [handler]
    log.propagate = False
    log.setLevel(logging.DEBUG if verbose else logging.INFO)


def report_error(message: str) -> None:
    """Logs an error as one line. Text after an empty line is for pasting, and keeps its lines."""
    if not log.handlers:
        start_logging()
    first, _, rest = message.partition("\n\n")
    log.error("%s", first, extra={"fields": {"lines": ["", *rest.split("\n")]} if rest else {}})


def printable(text: str) -> str:
    """Escapes control characters, so that a name cannot drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m.group())[1:-1], text)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_table(rows: Sequence[Sequence[object]], text_columns: int = 1, indent: str = "") -> None:
    """Prints a table. The first `text_columns` are aligned left, and the rest right."""
    from tabulate import tabulate  # it is slow to import

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    alignment = ["left" if index < text_columns else "right" for index in range(len(cells[0]))]
    table = tabulate(cells, tablefmt="plain", colalign=alignment, disable_numparse=True)
    click.echo(textwrap.indent(table, indent))


@contextmanager
def file_progress(files: int, hidden: bool) -> Iterator[Callable[[float, int | None], None]]:
    """Yields a function that takes the files done, with any part of one, and a video's frame."""
    hidden = hidden or not sys.stderr.isatty()
    with click.progressbar(
        iter(list[str]()),
        files * _STEPS_A_FILE,
        file=sys.stderr,
        hidden=hidden,
        item_show_func=_as_text,
    ) as bar:

        def reached(done: float, frame: int | None) -> None:
            where = f"{int(done)}/{files}" + ("" if frame is None else f", frame {frame}")
            bar.current_item = where
            bar.update(round(done * _STEPS_A_FILE) - bar.pos)
            bar.render_progress()

        yield reached


def _as_text(item: object) -> str | None:
    return None if item is None else str(item)
