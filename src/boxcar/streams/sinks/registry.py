"""The sinks that `boxcar serve` has a flag for."""

from boxcar.streams.sinks.mqtt import MqttSettings
from boxcar.streams.sinks.redis import RedisSettings
from boxcar.streams.sinks.sink import SinkSettings
from boxcar.streams.sinks.webhook import WebhookSettings

SINKS: tuple[type[SinkSettings], ...] = (RedisSettings, MqttSettings, WebhookSettings)
