import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from http.client import HTTPException
from typing import Any, TypeVar
from urllib import request as http
from urllib.error import HTTPError

from ._calls import Call, Request, Steps, Take
from ._types import BlocksieveError, Candidate, Explanation, Match, Page, ThreadPost

T = TypeVar("T")


class _Client:
    def __init__(
        self, server: str | None = None, token: str | None = None, *, timeout: float = 2.5, mutes: bool = False
    ) -> None:
        """By default, `server` and `token` are BLOCKSIEVE_SERVER and BLOCKSIEVE_TOKEN.

        `timeout` is the seconds for one call, with all its requests. An AppView waits 5 for a feed.
        With `mutes`, the instance needs a source of them, and the token the scope `mutes`.
        """
        self._server = (server or os.environ.get("BLOCKSIEVE_SERVER") or "http://127.0.0.1:2490").rstrip("/")
        token = token or os.environ.get("BLOCKSIEVE_TOKEN")
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._timeout, self._mutes = timeout, mutes
        # A proxy from the environment would be sent the token, and cannot reach our loopback.
        self._opener = http.build_opener(http.ProxyHandler({}))

    def _call(self) -> Call:
        return Call(self._timeout, self._mutes)

    def _send(self, request: Request, deadline: float) -> Any:
        body = None if request.body is None else json.dumps(request.body).encode()
        prepared = http.Request(self._server + request.path, body, self._headers)
        try:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("timed out")
            try:
                with self._opener.open(prepared, timeout=left) as reply:
                    return json.load(reply)
            except HTTPError as error:
                refusal = json.load(error)
            raise BlocksieveError(refusal["error"], refusal["message"], refusal.get("notKnown"))
        except (OSError, HTTPException, ValueError, KeyError) as cause:
            raise BlocksieveError("Unreachable", f"no answer from {self._server}: {cause}") from cause


class Blocksieve(_Client):
    def check(self, actor: str | None, others: Iterable[str], *, lists: Sequence[str] = ()) -> dict[str, Match]:
        """The accounts among `others` that are not known to be clear for `actor`, by DID.

        `others` may be at:// URIs. With `lists`, `actor` may be None.
        """
        call = self._call()
        return self._run(call, call.check(actor, others, lists))

    def explain(self, actor: str, other: str) -> Explanation:
        """The records behind the answer for two accounts, which may be handles."""
        call = self._call()
        return self._run(call, call.explain(actor, other))

    def announce(self, accounts: Iterable[str]) -> None:
        """Has these accounts, or these posts' authors, fetched before anyone has to wait for them."""
        call = self._call()
        self._run(call, call.announce(accounts))

    def thread(self, viewer: str | None, posts: Sequence[ThreadPost]) -> list[ThreadPost]:
        """The posts of a thread that may be shown.

        A reply is hidden by a block between its author and the viewer, the parent's author or the root's
        author. The replies to a hidden reply go with it.
        """
        call = self._call()
        return self._run(call, call.thread(viewer, posts))

    def page(
        self,
        viewer: str | None,
        take: Callable[[str | None, int], list[Candidate]],
        limit: int,
        cursor: str | None = None,
        *,
        lists: Sequence[str] = (),
        strict: bool = False,
    ) -> Page:
        """Fills a page of a custom feed. `take` gives up to so many candidates after a cursor.

        The AppView enforces blocks again, so by default this uses what is known, and falls back to
        unfiltered candidates. With `strict` it hides what is not known, and raises. It never gives an
        empty page with a cursor, at which the AppView would end the feed.
        """
        call = self._call()
        return self._run(call, call.page(viewer, limit, cursor, lists, strict), take)

    def _run(self, call: Call, steps: Steps[T], take: Any = None) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    result = take(*step) if isinstance(step, Take) else self._send(step, call.deadline)
                except BlocksieveError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as end:
            value: T = end.value
            return value


class AsyncBlocksieve(_Client):
    """The calls of `Blocksieve`, for asyncio. Each request takes a thread of the loop's executor."""

    async def check(self, actor: str | None, others: Iterable[str], *, lists: Sequence[str] = ()) -> dict[str, Match]:
        call = self._call()
        return await self._run(call, call.check(actor, others, lists))

    async def explain(self, actor: str, other: str) -> Explanation:
        call = self._call()
        return await self._run(call, call.explain(actor, other))

    async def announce(self, accounts: Iterable[str]) -> None:
        call = self._call()
        await self._run(call, call.announce(accounts))

    async def thread(self, viewer: str | None, posts: Sequence[ThreadPost]) -> list[ThreadPost]:
        call = self._call()
        return await self._run(call, call.thread(viewer, posts))

    async def page(
        self,
        viewer: str | None,
        take: Callable[[str | None, int], Awaitable[list[Candidate]]],
        limit: int,
        cursor: str | None = None,
        *,
        lists: Sequence[str] = (),
        strict: bool = False,
    ) -> Page:
        call = self._call()
        return await self._run(call, call.page(viewer, limit, cursor, lists, strict), take)

    async def _send_in_time(self, request: Request, deadline: float) -> Any:
        # The executor may be busy, and the wait for it counts too.
        try:
            return await asyncio.wait_for(asyncio.to_thread(self._send, request, deadline), deadline - time.monotonic())
        except asyncio.TimeoutError as cause:
            raise BlocksieveError("Unreachable", f"no answer from {self._server}: timed out") from cause

    async def _run(self, call: Call, steps: Steps[T], take: Any = None) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    result = await (take(*step) if isinstance(step, Take) else self._send_in_time(step, call.deadline))
                except BlocksieveError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as end:
            value: T = end.value
            return value
