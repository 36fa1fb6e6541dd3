"""Carries calls and streams to the scheduler, and across its restarts and failovers."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from gangway.access import Access
from gangway.errors import AccessError, Error, InvalidJob, NotFound, Unreachable

Answer = TypeVar("Answer", bound=Message)

SERVICE = "/gangway.v1.Scheduler/"
LONGEST_OUTAGE, FAILOVER, PAUSE = 600.0, 10.0, 0.1
REFUSALS = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidJob,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.UNAUTHENTICATED: AccessError,
}
# What gRPC makes of a connection that breaks.
BREAKS = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED}


class Connection:
    def __init__(self, access: Access) -> None:
        self._address, self._metadata = access.address, (("authorization", f"Bearer {access.token}"),)
        addresses = access.address.split(",")
        silence_ms = 10_000 if len(addresses) == 1 else 1250
        options = {
            "grpc.ssl_target_name_override": "scheduler.gangway.internal",
            "grpc.enable_http_proxy": 0,
            "grpc.max_receive_message_length": 256 << 20,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 250,
            "grpc.keepalive_time_ms": silence_ms,
            "grpc.keepalive_timeout_ms": silence_ms,
            "grpc.http2.ping_timeout_ms": silence_ms,
            "grpc.http2.max_pings_without_data": 0,
            "grpc.use_local_subchannel_pool": 1,
        }
        credentials = grpc.ssl_channel_credentials(access.ca.encode())
        self._channels = [grpc.secure_channel(each.strip(), credentials, list(options.items())) for each in addresses]
        self._leader: grpc.Channel | None = None
        self._has_answered, self._closed = False, threading.Event()

    def close(self) -> None:
        self._closed.set()
        for channel in self._channels:
            channel.close()

    def call(self, method: str, request: Message | Callable[[], Iterator[Message]], kind: type[Answer]) -> Answer:
        """A function stands for a stream of requests, which may have to begin again."""
        broke_at = None
        while True:
            channel = self._channel()
            opener: Any = channel.stream_unary if callable(request) else channel.unary_unary
            send = opener(SERVICE + method, _serialize, kind.FromString)
            try:
                answer: Answer = send(request() if callable(request) else request, metadata=self._metadata)
            except grpc.RpcError as error:
                broke_at = self._pause_after(error, broke_at)
            else:
                self._has_answered = True
                return answer

    def follow(
        self, method: str, request: Message, kind: type[Answer], timeout: float | None = None
    ) -> Iterator[Answer]:
        """After a break it sends `request` again, so the caller moves that past each answer."""
        broke_at, deadline = None, None if timeout is None else time.monotonic() + timeout
        while True:
            send = self._channel().unary_stream(SERVICE + method, _serialize, kind.FromString)
            answers = send(request, metadata=self._metadata, timeout=deadline and deadline - time.monotonic())
            try:
                for answer in answers:
                    self._has_answered, broke_at = True, None
                    yield answer
                return
            except grpc.RpcError as error:
                if deadline and time.monotonic() >= deadline:
                    raise TimeoutError(f"the job has not finished in {timeout} s") from None
                broke_at = self._pause_after(error, broke_at)
            finally:
                answers.cancel()

    def _channel(self) -> grpc.Channel:
        """Only the leader finishes a handshake."""
        if self._closed.is_set():
            raise Error("the client has been closed; use its jobs inside the `with` block")
        if len(self._channels) == 1:
            return self._channels[0]
        if leader := self._leader:
            return leader
        ready: queue.Queue[grpc.Channel] = queue.Queue()

        def watch(channel: grpc.Channel) -> grpc.Future:  # type: ignore[type-arg]
            future = grpc.channel_ready_future(channel)
            future.add_done_callback(lambda _: ready.put(channel))
            return future

        futures = [watch(channel) for channel in self._channels]
        try:
            self._leader = leader = ready.get(timeout=FAILOVER)
            return leader
        except queue.Empty:
            return self._channels[0]
        finally:
            for future in futures:
                future.cancel()

    def _pause_after(self, error: grpc.RpcError, broke_at: float | None) -> float:
        """Raises unless the call is worth making again."""
        if error.code() not in BREAKS:
            raise REFUSALS.get(error.code(), Error)(error.details()) from None
        self._leader, now = None, time.monotonic()
        broke_at = broke_at or now
        patience = LONGEST_OUTAGE if self._has_answered else FAILOVER * (len(self._channels) > 1)
        if now - broke_at >= patience or self._closed.wait(PAUSE):
            raise Unreachable(f"cannot reach the scheduler at {self._address}: {error.details()}") from None
        return broke_at


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()
