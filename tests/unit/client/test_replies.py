import pytest

from boxcar.client.wire.replies import ReplyParser

OK = b"HTTP/1.1 200 OK\r\n"


def parsed(sent):
    """Feeds it a byte at a time, and then the connection's end."""
    parser = ReplyParser()
    for data in (*(sent[at : at + 1] for at in range(len(sent))), b""):
        if reply := parser.feed(data):
            return reply
    return None


@pytest.mark.parametrize(
    ("sent", "closes"),
    [
        (OK + b"Content-Length: 3\r\n\r\nabc", False),
        (OK + b"Connection: close\r\nContent-Length: 3\r\n\r\nabc", True),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n2;x\r\nbc\r\n0\r\n\r\n", False),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 3\r\n\r\nabc", False),
        (b"HTTP/1.0 200 OK\r\n\r\nabc", True),
    ],
    ids=["length", "close", "chunks", "continue", "to the end"],
)
def test_each_way_to_frame_a_body(sent, closes):
    reply = parsed(sent)
    assert (reply.status, reply.body, reply.closes) == (200, b"abc", closes)


@pytest.mark.parametrize(
    ("sent", "said"),
    [(b"SSH-2.0\r\n", "not HTTP"), (b"", "closed"), (OK + b"Content-Length: 3\r\n\r\na", "closed")],
)
def test_what_is_no_whole_reply_is_an_error(sent, said):
    with pytest.raises(ConnectionError, match=said):
        parsed(sent)
