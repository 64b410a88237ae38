"""Deliver messages from a thread of its own, so that W&B can never stall or fail a trial."""

import threading
from collections.abc import Callable
from contextlib import suppress

RETRY_SECONDS = 20.0  # the wait after a failed delivery
Send = Callable[[], None]


class Outbox:
    """A queue of sends that retries failures. Its thread calls `clean_up` before it ends."""

    def __init__(self, clean_up: Send) -> None:
        self.last_error = ""
        self._clean_up = clean_up
        # By topic, so that a newer message replaces an older one that still waits.
        self._waiting: dict[str, Send] = {}
        self._changed = threading.Condition()
        self._closing = self._abandoned = False
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def post(self, topic: str, send: Send) -> None:
        """Queue a send, in place of any that still waits under the same topic."""
        with self._changed:
            self._waiting[topic] = send
            self._changed.notify()
        if self._thread.ident is None:
            self._thread.start()

    def close(self, *, wait: bool) -> bool:
        """Stop, after delivering what waits if `wait` is set. True if nothing is left."""
        with self._changed:
            self._closing, self._abandoned = True, not wait
            self._changed.notify()
        if self._thread.ident is not None:
            self._thread.join()
        return not self._waiting

    def _deliver(self) -> None:
        while message := self._next():
            topic, send = message
            try:
                send()
            except Exception as error:  # the client raises many types in an outage
                self.last_error = type(error).__name__
                with self._changed:
                    self._waiting.setdefault(topic, send)
                    if self._closing:
                        break
                    self._changed.wait_for(lambda: self._closing, RETRY_SECONDS)
        with suppress(Exception):
            self._clean_up()

    def _next(self) -> tuple[str, Send] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            if self._abandoned or not self._waiting:
                return None
            topic = next(iter(self._waiting))
            return topic, self._waiting.pop(topic)
