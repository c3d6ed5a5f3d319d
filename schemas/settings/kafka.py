"""Production mode: the brokers and the Qdrant server."""

from typing import Annotated, Literal

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from keepworth.schemas import limits
from keepworth.schemas.settings.store import TimeoutSettings

_TOPIC = r"^[A-Za-z0-9._-]{1,200}$"


class KafkaSettings(TimeoutSettings):
    kafka: str | None = Field(None, description="Kafka brokers, as host:port separated by commas.")
    kafka_prefix: str = Field(
        "keepworth", pattern=_TOPIC, description="The start of every topic's and consumer group's name."
    )
    partitions: int = Field(8, ge=1, le=1024, description="Partitions of each topic that Keepworth creates.")
    kafka_replicas: int | None = Field(
        None, ge=1, description="Replicas of each topic created; otherwise 3, or 1 on a lone broker."
    )
    kafka_retention_days: float = Field(
        7, gt=0, description="How long the public topics keep a record. Deletion does not reach them."
    )
    kafka_compaction_s: int = Field(
        3600, ge=1, description="How long deleted bytes wait for Kafka's compaction and Qdrant's rewrite."
    )
    kafka_session_s: float = Field(
        30, gt=0, description="How long a silent worker keeps its partitions before another takes them."
    )
    kafka_log_topics: Annotated[list[Annotated[str, Field(pattern=_TOPIC)]], NoDecode] = Field(
        [], description="Your own topics of chat logs for workers to read, separated by commas."
    )
    kafka_log_fields: dict[str, str] = Field(
        {}, description='Where those records keep things, as JSON such as {"bank_field": "user.id"}.'
    )
    kafka_log_tenant: str | None = Field(
        None,
        min_length=1,
        max_length=limits.NAME_CHARS,
        description="Whose logs they are; otherwise `default`.",
    )
    kafka_tls: bool = Field(False, description="Connect to the brokers with TLS.")
    kafka_ca_file: FilePath | None = Field(None, description="The brokers' certificate authority, as PEM.")
    kafka_cert_file: FilePath | None = Field(None, description="A client certificate and its key, as PEM.")
    kafka_username: str | None = Field(None, description="The SASL user name, or OAuth client id.")
    kafka_password: SecretStr | None = Field(None, description="The SASL password, or OAuth client secret.")
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = Field(
        "PLAIN", description="The SASL mechanism, used when there is a user name."
    )
    kafka_oauth_url: str | None = Field(
        None, pattern=r"^https?://\S+$", description="For OAUTHBEARER, the provider's token endpoint."
    )
    kafka_oauth_scope: str | None = Field(None, description="The scope to ask that endpoint for.")
    kafka_oauth_extensions: dict[str, str] = Field(
        {}, description='SASL extensions, as JSON such as {"logicalCluster": "lkc-1"}.'
    )
    qdrant: str | None = Field(None, description="The URL of a Qdrant server.")
    qdrant_api_key: SecretStr | None = Field(None, description="The API key for that server.")
    qdrant_collection: str = Field("keepworth", pattern=_TOPIC, description="The collection on that server.")

    @field_validator("kafka_log_topics", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _agree(self) -> "KafkaSettings":
        if (self.kafka_username is None) != (self.kafka_password is None):
            raise ValueError("kafka_username and kafka_password go together")
        if (self.kafka_sasl == "OAUTHBEARER") != bool(self.kafka_oauth_url):
            raise ValueError("kafka_oauth_url and kafka_sasl=OAUTHBEARER go together")
        if self.kafka_oauth_url and not self.kafka_username:
            raise ValueError(
                "OAUTHBEARER needs the client id and secret, as kafka_username and kafka_password"
            )
        if (self.kafka_ca_file or self.kafka_cert_file) and not self.kafka_tls:
            raise ValueError("kafka_ca_file and kafka_cert_file need kafka_tls")
        return self
