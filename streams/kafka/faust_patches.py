"""Where Faust 0.15.3 has no setting for what we need. No other file touches its private members.

Check each override when the pin in pyproject.toml moves.
"""

import faust
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode.threads import WorkerThread

_PAUSED_POLL_S = 60.0  # A new assignment wakes the fetcher anyway.


class _DaemonThread(WorkerThread):
    """A program that forgets to close its connection must still be able to exit."""

    def start(self) -> None:
        self.daemon = True
        super().start()


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    Worker = _DaemonThread

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        """The consumer only holds our place in the group. Unless it is paused, it fetches records too."""
        consumer = self._ensure_consumer()
        consumer.pause(*consumer.assignment())
        consumer._fetcher._fetcher_timeout = _PAUSED_POLL_S
        await super().on_partitions_assigned(assigned, generation_id)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class PatchedApp(faust.App):
    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Faust keeps nothing on disk here."""
