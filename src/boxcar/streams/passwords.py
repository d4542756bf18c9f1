"""Keeping the secrets in URLs out of logs, events and replies."""

from boxcar.core.passwords import masked, shown, without_passwords

__all__ = ["masked", "shown", "without_passwords"]
