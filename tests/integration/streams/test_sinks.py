"""The sinks against a real Mosquitto and a real HTTP server."""

import asyncio
import base64
import hmac
import signal
from email.utils import formatdate

import pytest
from benchmarks.fixtures.cameras import USER
from benchmarks.fixtures.receivers import Mosquitto, webhook_receiver
from benchmarks.fixtures.traffic import wait_for

from boxcar.core.errors import UsageError
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.mqtt import MqttSettings
from boxcar.streams.sinks.sink import Message, SinkUnavailableError
from boxcar.streams.sinks.webhook import WebhookSettings

from tests.support.certificates import write_certificate_with_key

MESSAGE = Message("gate", '{"stream": "gate"}', "a-1")


def deliver(settings, *batches):
    """Each batch's refusals."""

    async def send():
        sink = settings.open(Replica())
        try:
            return [list(await sink.deliver(batch)) for batch in batches]
        finally:
            await sink.close()

    settings.check()
    return asyncio.run(send())


def test_mqtt_over_tls_with_a_login(program, tmp_path):
    program("mosquitto")
    pem = write_certificate_with_key(program, tmp_path / "broker.pem")
    with Mosquitto(certificate=pem) as broker, broker.subscribed() as heard:
        settings = MqttSettings(url=broker.url(), prefix="site/", certificate=pem)
        for protocol in ("5", "3.1.1"):
            assert deliver(settings.updated(protocol=protocol), [MESSAGE]) == [[None]]
        expected = {
            "site/status": ["online", "offline"] * 2,
            "site/gate/events": [MESSAGE.text] * 2,
        }
        wait_for(lambda: heard == expected, 10)
        with pytest.raises(SinkUnavailableError, match="certificate verify failed"):
            deliver(settings.updated(certificate=None), [])
        with pytest.raises(SinkUnavailableError, match=r"Not authorized\. Check the login"):
            deliver(settings.updated(url=broker.url("wrong")), [])


def test_what_the_broker_will_never_take_holds_up_nothing(program, tmp_path):
    program("mosquitto")
    (tmp_path / "acl").write_text(f"user {USER}\ntopic boxcar/gate/#\n")
    with Mosquitto(f"acl_file {tmp_path}/acl", "max_packet_size 500") as broker:
        batch = [MESSAGE._replace(stream="yard"), MESSAGE._replace(text=" " * 500), MESSAGE]
        ((denied, large, taken),) = deliver(MqttSettings(url=broker.url()), batch)
    assert (denied.reason, denied.final, large.final, taken) == ("Not authorized", True, True, None)


@pytest.mark.parametrize(("secret", "key"), [("päss", "päss".encode()), ("whsec_AQI", b"\1\2")])
def test_a_webhook_is_signed(secret, key):
    with webhook_receiver() as receiver:
        assert deliver(WebhookSettings(url=receiver.url, secret=secret), [MESSAGE]) == [[None]]
    ((headers, body),) = receiver.posts
    signed = hmac.digest(key, f"a-1.{headers['webhook-timestamp']}.".encode() + body, "sha256")
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(signed).decode()}"
    assert (headers["webhook-id"], body.decode()) == ("a-1", MESSAGE.text)


def test_mqtt_keeps_to_the_brokers_receive_maximum(program):
    async def unanswered():
        sink = MqttSettings(url=broker.url()).open(Replica())
        await sink.deliver([])
        broker.process.send_signal(signal.SIGSTOP)
        sending = asyncio.create_task(sink.deliver([MESSAGE] * 30))
        await asyncio.sleep(0.3)
        sent = len(sink._connection._client._out_messages)
        broker.process.send_signal(signal.SIGCONT)
        assert await sending == [None] * 30
        await sink.close()
        return sent

    program("mosquitto")
    with Mosquitto("max_inflight_messages 3") as broker:
        assert asyncio.run(unanswered()) == 3


@pytest.mark.parametrize("header", ["120", formatdate(4e9, usegmt=True), "soon", "-5"])
def test_a_webhooks_retry_after_is_heeded_up_to_an_hour(header):
    with webhook_receiver() as receiver:
        receiver.status, receiver.headers = 429, {"Retry-After": header}
        ((refusal,),) = deliver(WebhookSettings(url=receiver.url), [MESSAGE])
    assert refusal.retry_after == {"120": 120, "soon": 0, "-5": 0}.get(header, 3600)


def test_a_webhook_that_is_gone_gets_nothing_more():
    with webhook_receiver() as receiver:
        receiver.status = 410
        with pytest.raises(SinkUnavailableError, match="410 Gone"):
            deliver(WebhookSettings(url=receiver.url), [MESSAGE], [MESSAGE])
    assert receiver.requests == 1


def test_which_of_a_webhooks_refusals_are_final():
    with webhook_receiver() as receiver:
        for receiver.status in (400, 302, 401, 404, 429, 500, 503):
            refusals = deliver(WebhookSettings(url=receiver.url), *[[MESSAGE]] * 40)
            assert {each.final for (each,) in refusals} == {receiver.status == 400}
    with pytest.raises(SinkUnavailableError) as caught:
        deliver(WebhookSettings(url=receiver.url), [MESSAGE])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "settings",
    [
        MqttSettings(url="mqtt://user:hunter2/x@host"),
        MqttSettings(url="http://user:hunter2@host"),
        MqttSettings(url="mqtt://host/topic"),
        MqttSettings(url="host", prefix="site/#"),
        WebhookSettings(url="host/hunter2"),
        WebhookSettings(url="https://host", secret=" "),
    ],
)
def test_a_bad_setting_is_refused_without_its_secret(settings):
    with pytest.raises(UsageError, match=r"^--(mqtt|webhook)") as caught:
        settings.check()
    assert "hunter2" not in str(caught.value)
