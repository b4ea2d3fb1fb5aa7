"""`stream`: `generate`, step by step."""

from __future__ import annotations

import asyncio
import weakref
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Callable, Generic, TypeVar

from torch import Tensor, nn

from .._cache.kvcache import KVCache
from .._inputs import InputsLike
from ..errors import InputError
from .generate import prepare
from .output import GenerateOutput
from .override import OverrideCall
from .plan import Plan
from .text_deltas import TextDeltas
from .worker import Chunk, Worker

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

T = TypeVar("T")


def stream(
    model: nn.Module, inputs: InputsLike | None = None, *, cache: KVCache | object | None = None, **options: object
) -> Stream:
    """Generate step by step. The chunks join to the `new_tokens` of `generate`.

    Args:
        model: As for `generate`.
        inputs: As for `generate`.
        cache: As for `generate`.
        **options: As for `generate`.

    Returns:
        An iterator of [batch, k] tensors, one for each step. Beam search gives one final chunk.

    Raises:
        InputError: An argument is wrong. Errors that arise during a step are raised in the reader.
        UnsupportedError: This release lacks an option, or this model cannot generate.
    """
    return Stream(prepare(model, inputs, cache, options))


class Stream:
    """What `stream` returns. Read it with `for` or `async for`. Leaving the loop or a `with` block stops the work."""

    def __init__(self, plan: Plan | OverrideCall) -> None:
        self._rows = plan.rows
        self._worker = Worker(plan)
        self._asked: Future[Chunk] | None = None
        self._stop = weakref.finalize(self, self._worker.stop)

    @property
    def result(self) -> GenerateOutput:
        """What `generate` would have returned.

        Raises:
            InputError: The stream has not been read to its end.
        """
        if self._worker.result is None:
            raise InputError("The stream has no result, because it has not been read to its end.")
        return self._worker.result

    def text(
        self, tokenizer: PreTrainedTokenizerBase, *, skip_special_tokens: bool = True, **options: object
    ) -> Reader[Any]:
        """Read the stream as text.

        Args:
            tokenizer: The model's tokenizer.
            skip_special_tokens: Leave special tokens out of the text.
            **options: Further keywords of `decode`.

        Returns:
            An iterator of the new text, which never splits a character: a string for one row, or else a list of
            strings.
        """
        rows = [
            TextDeltas(tokenizer, {"skip_special_tokens": skip_special_tokens, **options}) for _ in range(self._rows)
        ]

        def as_text(chunk: Chunk) -> str | list[str] | None:
            if chunk is None:
                deltas = [row.add([], is_last=True) for row in rows]
            else:
                real = [tokens[mask == 1].tolist() for tokens, mask in zip(*chunk)]
                deltas = [row.add(tokens) for row, tokens in zip(rows, real)]
            return None if not any(deltas) else deltas if len(deltas) > 1 else deltas[0]

        return Reader(self, as_text)

    def close(self) -> None:
        """Stop the work, and wait for the step in progress."""
        self._stop()

    async def aclose(self) -> None:
        """`close`, without blocking the event loop."""
        await asyncio.get_running_loop().run_in_executor(None, self._stop)

    def __iter__(self) -> Reader[Tensor]:
        return Reader(self, _as_tokens)

    __aiter__ = __iter__

    def __next__(self) -> Tensor:
        tokens = _as_tokens(self._read())
        if tokens is None:
            raise StopIteration
        return tokens

    async def __anext__(self) -> Tensor:
        tokens = _as_tokens(await self._read_async())
        if tokens is None:
            raise StopAsyncIteration
        return tokens

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Stream:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _ask(self) -> Future[Chunk]:
        """The request for the next chunk. One that an interrupted reader left behind still stands."""
        if self._asked is None:
            if not self._stop.alive:
                raise InputError("The stream was closed before its end, by close() or by leaving a loop over it.")
            self._asked = self._worker.request()
        return self._asked

    def _read(self) -> Chunk:
        asked = self._ask()
        if asked.exception() is not None or asked.result() is None:
            self.close()
        else:
            self._asked = None
        return asked.result()

    async def _read_async(self) -> Chunk:
        waiting = asyncio.wrap_future(self._ask())
        waiting.add_done_callback(lambda done: done.exception())  # `_read` raises it, so asyncio need not log it
        await asyncio.wait([waiting])
        return self._read()


class Reader(Generic[T]):
    """One loop over a stream. Python tells an iterator that its loop was left only by dropping it."""

    def __init__(self, source: Stream, convert: Callable[[Chunk], T | None]) -> None:
        self._source, self._convert = source, convert

    def __iter__(self) -> Reader[T]:
        return self

    __aiter__ = __iter__

    def __next__(self) -> T:
        while True:
            chunk = self._source._read()
            item = self._convert(chunk)
            if item is not None:
                return item
            if chunk is None:
                raise StopIteration

    async def __anext__(self) -> T:
        while True:
            chunk = await self._source._read_async()
            item = self._convert(chunk)
            if item is not None:
                return item
            if chunk is None:
                raise StopAsyncIteration

    def __del__(self) -> None:
        self._source.close()


def _as_tokens(chunk: Chunk) -> Tensor | None:
    return None if chunk is None else chunk[0]
