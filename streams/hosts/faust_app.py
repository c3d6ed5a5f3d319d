"""The Faust application that runs a worker's stages.

Faust's consumer group assigns the partitions, and every stage is a Faust service, which repeats its step
whenever the runner wakes it. Intake and the fold read their own batches: a Faust stream would cost more for
each record than all the rest of its path. Faust's tables and committed offsets can lose or repeat events.
"""

import asyncio
import ssl
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import faust
import httpx
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError
from faust.app.base import BootStrategy
from faust.types import TP

from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.settings.kafka import KafkaSettings
from keepworth.streams.failures import describe, log
from keepworth.streams.kafka.assignment import Follower
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.faust_patches import PatchedApp
from keepworth.streams.stages.runner import Runner, spawn

REJOIN_S = 60.0  # A worker that is alive but busy should not be put out of the group.
RESTART_S, WATCH_S = 1.0, 0.25
STOP_S = TOKEN_WAIT_S = 10.0
NEVER_S = 1e9


class _StageService(faust.Service):
    def __init__(self, runner: Runner, stage: str) -> None:
        self._stage_runner, self._stage = runner, stage
        super().__init__()

    async def on_start(self) -> None:
        self.add_future(self._stage_runner.serve(self._stage))


class _Subscription(faust.Service):
    def __init__(self, app: faust.App, topics: Sequence[str]) -> None:
        self._app, self._topics = app, topics
        super().__init__()

    async def on_start(self) -> None:
        await self._app.consumer.subscribe(self._topics)


class _StagesFirst(BootStrategy):
    """The stages start before the consumer, so they do not wait for the group to form."""

    enable_kafka_producer = False
    app: "_App"

    def server(self) -> Iterable[faust.ServiceT]:
        return [*self.app.stage_services, self.app.consumer, _Subscription(self.app, self.app.followed)]


class _App(PatchedApp):
    BootStrategy = _StagesFirst
    stage_services: Sequence[faust.ServiceT] = ()
    followed: Sequence[str] = ()


class FaustApp:
    """Runs the application on an event loop of its own, and builds a new one if it crashes."""

    def __init__(
        self,
        settings: KafkaSettings,
        group: str,
        topics: Sequence[str],
        runner: Runner,
        followers: Sequence[Follower],
    ) -> None:
        self._topics = topics
        self._settings, self._group, self._runner, self._followers = settings, group, runner, followers
        self._failure: str | None = None
        self._stopping = threading.Event()
        self._thread = spawn("faust", self._supervise)

    def require_ready(self) -> None:
        for failure in (*(self._runner.failure(each.name) for each in self._followers), self._failure):
            if failure:
                raise UnavailableError(failure)
        if not all(follower.in_place for follower in self._followers):
            raise UnavailableError("The worker has not taken up its partitions yet.")

    def close(self) -> None:
        """Leave the group, so that the others take over without waiting for the session to end."""
        self._stopping.set()
        self._thread.join(STOP_S)

    def _supervise(self) -> None:
        while not self._stopping.is_set():
            try:
                asyncio.run(self._run())
            except (Exception, asyncio.CancelledError) as error:
                failure = f"Faust is restarting: {describe(error)}"
                if failure != self._failure and not self._stopping.is_set():
                    log.warning("%s", failure)
                self._failure = failure
                self._stopping.wait(RESTART_S)

    async def _run(self) -> None:
        app = self._build()
        starting = asyncio.ensure_future(app.start())
        try:
            while not self._stopping.is_set():
                await asyncio.sleep(WATCH_S)
                if starting.done():
                    starting.result()
                if app.crash_reason:
                    raise app.crash_reason
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(app.stop(), STOP_S)

    def _build(self) -> faust.App:
        app = _new_app(self._settings, self._group)
        app.stage_services = [_StageService(self._runner, stage.name) for stage in self._runner.stages]
        app.followed = self._topics

        async def assigned(sender: faust.App, parts: set[TP], **_: Any) -> None:
            self._failure = None
            for follower in self._followers:
                follower.assign([Part(*part) for part in parts])

        app.on_partitions_assigned.connect(assigned)  # type: ignore[arg-type]
        return app


def _new_app(settings: KafkaSettings, group: str) -> _App:
    session_s = settings.kafka_session_s
    return _App(
        group,
        broker=[
            f"kafka://{address.strip().rpartition('://')[2]}" for address in str(settings.kafka).split(",")
        ],
        broker_credentials=_credentials(settings),
        broker_client_id="keepworth",
        broker_session_timeout=session_s,
        broker_heartbeat_interval=min(3.0, session_s / 4),
        broker_rebalance_timeout=REJOIN_S,
        broker_request_timeout=max(session_s, REJOIN_S) + 10,
        broker_max_poll_interval=NEVER_S,
        broker_commit_interval=NEVER_S,
        consumer_auto_offset_reset="latest",
        consumer_metadata_max_age_ms=30_000,
        stream_wait_empty=False,
        topic_disable_leader=True,
        web_enabled=False,  # It would listen on every interface, with no authentication.
        loop=asyncio.get_running_loop(),
    )


class _OAuthTokens(AbstractTokenProvider):  # type: ignore[misc]
    """The client credentials grant, which librdkafka has built in. It is asked once for each connection."""

    def __init__(self, settings: KafkaSettings, secret: str) -> None:
        self._settings, self._login = settings, (str(settings.kafka_username), secret)

    async def token(self) -> str:
        scope = self._settings.kafka_oauth_scope
        form = {"grant_type": "client_credentials", **({"scope": scope} if scope else {})}
        try:
            async with httpx.AsyncClient(auth=self._login, timeout=TOKEN_WAIT_S) as client:
                answer = await client.post(str(self._settings.kafka_oauth_url), data=form)
            return str(answer.raise_for_status().json()["access_token"])
        except (httpx.HTTPError, ValueError, KeyError) as error:
            raise KafkaConnectionError("The endpoint at kafka_oauth_url gave no token.") from error

    def extensions(self) -> dict[str, str]:
        return self._settings.kafka_oauth_extensions


def _credentials(settings: KafkaSettings) -> faust.auth.Credentials | None:
    context = None
    if settings.kafka_tls:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file)
    if settings.kafka_password and settings.kafka_sasl == "OAUTHBEARER":
        tokens = _OAuthTokens(settings, settings.kafka_password.get_secret_value())
        return faust.auth.OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    if settings.kafka_password:
        return faust.SASLCredentials(
            username=settings.kafka_username,
            password=settings.kafka_password.get_secret_value(),
            ssl_context=context,
            mechanism=settings.kafka_sasl,
        )
    return faust.SSLCredentials(context) if context else None
