"""The operator's redaction rules."""

from sidecar.errors import ConfigError


class Redaction:
    pass


DEFAULT_REDACTION = Redaction()


def parse_redaction(data: bytes, source: str) -> Redaction:
    raise ConfigError(f"{source}: redaction rules are not supported yet")
