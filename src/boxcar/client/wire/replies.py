"""Reading an HTTP reply, with httptools."""

from __future__ import annotations

from dataclasses import dataclass

import httptools

from boxcar.client.control import error_text, refusal

READ_BYTES = 2**16


@dataclass(frozen=True)
class Reply:
    """A whole HTTP reply."""

    status: int
    headers: dict[str, str]
    """Their names are in lower case."""
    body: bytes
    closes: bool
    """Whether the connection cannot be used again."""

    def checked(self) -> Reply:
        if self.status != 200:
            raise refusal(self.status, error_text(self.body))
        return self


class ReplyParser:
    """Takes one reply's bytes as they come. httptools calls its `on_` methods."""

    def __init__(self) -> None:
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._pieces: list[bytes] = []
        self._is_whole = self._closes = False
        self.status = 0
        self.headers: dict[str, str] = {}

    def feed(self, data: bytes) -> Reply | None:
        """Returns the reply once it is whole. No data means that the connection was closed."""
        assert self._parser is not None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ConnectionError("the reply is not HTTP") from None
        if not (data or self._ends_at_close()):
            raise ConnectionError("the connection was closed")
        if data and not self._is_whole:
            return None
        self._parser = None  # it refers back to this, and a cycle would wait for the collector
        return Reply(self.status, self.headers, self.take_body(), self._closes)

    def take_body(self) -> bytes:
        """The part of the body that has come since the last call."""
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        self.status = self._parser.get_status_code()
        self._closes = not self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self._is_whole = self.status >= 200  # another reply follows "100 Continue"

    def _ends_at_close(self) -> bool:
        is_framed = self.headers.keys() & {"content-length", "transfer-encoding"}
        return self.status >= 200 and not is_framed
