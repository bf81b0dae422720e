"""Validating the two files in which an operator says what is recorded."""

from pathlib import Path

from sidecar.audit.policy_file import parse_policy
from sidecar.redaction.rules_file import parse_redaction
from sidecar.support.errors import ConfigError


def validate(config: str, content: bytes, source: str) -> None:
    """Raises ConfigError. `config` is one of layout.CONFIGS."""
    (parse_policy if config == "policy" else parse_redaction)(content, source)


def read_valid(config: str, path: Path) -> str:
    try:
        validate(config, path.read_bytes(), str(path))
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: save it as UTF-8") from None
