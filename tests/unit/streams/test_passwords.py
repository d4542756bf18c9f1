import pytest

from boxcar.core.passwords import masked, without_passwords
from boxcar.streams.sources.source import Source


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://10.0.0.1:554", "rtsp://10.0.0.1:554"),
        ("rtsp://admin:p@ss word@[::1]:554/", "rtsp://***@[::1]:554/"),
        ("rtsp://admin:p@ss/w#rd@10.0.0.1/a", "rtsp://***"),
        ("rtsp://admin:hunter2", "rtsp://***"),
        ("http://h/v.cgi?loginuse=a&loginpas=hunter2", "http://h/***"),
        ("http://h?mail=a@hunter2", "http://***"),
        ("rtmp://h/live/hunter2", "rtmp://h/***"),
        ("rtsp://${HOST}:554/hunter2", "rtsp://${HOST}:554/***"),
        ("Cannot open rtsps://h:7441/hunter2 just now", "Cannot open rtsps://h:7441/*** just now"),
        ("someone@example.org", "someone@example.org"),
    ],
)
def test_masking(url, shown):
    assert masked(url) == shown


def test_metadata_loses_its_passwords_and_nothing_else():
    plain = ["https://maps.example/@52.1,4.3?author=a", "http://h:80/x, or a@example.org", 1, None]
    secret = {"admin": ["see http://u:p@ss@h/?user=u&password=x&a=1"]}
    assert without_passwords([plain, secret]) == [
        plain,
        {"admin": ["see http://***@h/?user=u&password=***&a=1"]},
    ]


def test_what_follows_a_variable_is_hidden_too(monkeypatch, tmp_path):
    monkeypatch.setenv("SERVER", "rtmp://h/live")
    assert Source.of_file_entry("${SERVER}", tmp_path).shown == "${SERVER}"
    assert Source.of_file_entry("${SERVER}/hunter2", tmp_path).shown == "${SERVER}***"
