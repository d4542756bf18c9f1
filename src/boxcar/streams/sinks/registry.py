"""The sinks that `boxcar serve` has a flag for, by that flag's name."""

from boxcar.streams.sinks.mqtt import MqttSettings
from boxcar.streams.sinks.redis import RedisSettings
from boxcar.streams.sinks.sink import SinkSettings
from boxcar.streams.sinks.webhook import WebhookSettings

SINKS: dict[str, type[SinkSettings]] = {
    "redis": RedisSettings,
    "mqtt": MqttSettings,
    "webhook": WebhookSettings,
}
