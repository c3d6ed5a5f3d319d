"""Every setting is an argument or flag, a `KEEPWORTH_*` variable, or a line in `keepworth.toml`."""

import json
import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError, ValidationInfo, field_validator
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings.governance import FoldSettings, GovernanceSettings
from keepworth.schemas.settings.kafka import KafkaSettings
from keepworth.schemas.settings.monitoring import MonitoringSettings
from keepworth.schemas.settings.policy import PolicySettings
from keepworth.schemas.settings.recall import RecallSettings
from keepworth.schemas.settings.server import ServerSettings
from keepworth.schemas.settings.store import StoreSettings
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.schemas.settings.usage import UsageSettings

__all__ = ["FoldSettings", "Settings", "fold_fingerprint", "load_settings"]

PREFIX = "KEEPWORTH_"
FOLD_VERSION = 5


class Settings(
    BaseSettings,
    UsageSettings,
    TrainingSettings,
    MonitoringSettings,
    ServerSettings,
    KafkaSettings,
    GovernanceSettings,
    FoldSettings,
    RecallSettings,
    PolicySettings,
    StoreSettings,
):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, toml_file="keepworth.toml", extra="forbid", frozen=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _strip_keys(cls, value: Any, info: ValidationInfo) -> Any:
        """A key from a file often ends in a newline. An HTTP client refuses that, and quotes the key."""
        return value.strip() if isinstance(value, str) and str(info.field_name).endswith("_key") else value

    @field_validator("*", mode="before")
    @classmethod
    def _parse_objects(cls, value: Any, info: ValidationInfo) -> Any:
        """A flag gives one as JSON text."""
        is_object = get_origin(cls.model_fields[str(info.field_name)].annotation) is dict
        return json.loads(value) if is_object and isinstance(value, str) else value

    @property
    def adapter_root(self) -> Path:
        return self.adapters or self.data / "adapters"

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)


def load_settings(**overrides: Any) -> Settings:
    """Read the settings, with arguments over variables over the file. A mistake raises `InvalidError`."""
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower()
        if variable.startswith(PREFIX) and name not in Settings.model_fields and (meant := _nearest(name)):
            raise InvalidError(f"{variable} is not a setting; did you mean {PREFIX}{meant.upper()}?")
    try:
        return Settings(**overrides)
    except tomllib.TOMLDecodeError as error:
        raise InvalidError(f"keepworth.toml is not valid TOML: {error}.") from None
    except UnicodeDecodeError:
        raise InvalidError("keepworth.toml is not in UTF-8; save it in that encoding.") from None
    except SettingsError as error:  # Its message is the only place that names the field.
        name = str(error).split('"')[1]
        raise InvalidError(f"{PREFIX}{name.upper()} is not valid JSON: {error.__cause__}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            hint = f"did you mean {meant}?" if (meant := _nearest(name)) else "see `keepworth settings`."
            raise InvalidError(f"{name} is not a setting; {hint}") from None
        if problem["type"] == "string_pattern_mismatch" and "http" in problem["msg"]:
            problem["msg"] = "it should start with http:// or https://"
        elif problem["type"] == "string_pattern_mismatch" and name.endswith("_price"):
            problem["msg"] = "write the prices of a million prompt and completion tokens, as 0.15,0.6"
        subject = f"The setting {name} ({PREFIX}{name.upper()}) is wrong" if name else "The settings disagree"
        raise InvalidError(f"{subject}: {problem['msg'].removeprefix('Value error, ')}.") from None


def fold_fingerprint(settings: FoldSettings) -> dict[str, Any]:
    """Everything besides the journal that decides what the tables hold."""
    values = settings.model_dump(mode="json", include=set(FoldSettings.model_fields))
    return {"fold_version": FOLD_VERSION, **values}


def _nearest(name: str) -> str | None:
    return next(iter(get_close_matches(name, Settings.model_fields, n=1, cutoff=0.8)), None)
