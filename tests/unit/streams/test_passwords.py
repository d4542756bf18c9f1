import pytest

from boxcar.streams.passwords import masked, without_passwords


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:p@ss/w#rd@10.0.0.1/a", "rtsp://***@10.0.0.1/a"),
        ("http://h/v.cgi?user=a&pwd=hunter2&size=1", "http://h/v.cgi?user=a&pwd=***&size=1"),
        ("rtsp://h/user=a_password=hunter2_channel=1", "rtsp://h/user=a_password=***"),
        ("https://h/live?access_token=hunter2", "https://h/live?access_token=***"),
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
