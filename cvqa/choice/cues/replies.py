"""Asking a model once: its raw replies are kept, so that not even a new parser asks again."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from cvqa.choice.cues.cue import OptionCues, Request
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.core.progress import track
from cvqa.data.parsing.records import quote
from cvqa.storage.files import read_record, write_record
from cvqa.storage.parquet import read_table, write_table
from cvqa.storage.store import store_path

_MOST_USELESS = 10
_SCHEMA = pa.schema([("key", pa.string()), ("reply", pa.string())])


class Writer(ABC):
    """A model that writes cues."""

    concurrency = 1
    ask_again = 0
    """How often a reply with no usable cue is asked for again."""
    advice = "Try another model."
    """For when no reply is of use."""

    @abstractmethod
    def identify(self, request: Request, attempt: int) -> list[object]:
        """All that decides the reply."""

    @abstractmethod
    def ask(self, request: Request, attempt: int) -> str: ...

    @abstractmethod
    def parse(self, reply: str, request: Request) -> list[OptionCues]: ...

    def stop(self) -> None:  # noqa: B027 (only a writer that waits has anything to do)
        """Begin no further call."""

    def close(self) -> None:  # noqa: B027
        """Let go of connections."""


class Replies:
    """Each goes to the store as it arrives, and `save` gathers them in `path`, which DVC keeps."""

    def __init__(self, path: Path) -> None:
        self._path, self.asked = path, 0
        self._any_usable, self._useless = False, set[str]()
        kept = read_table(path).to_pylist() if path.exists() else []
        self._known: dict[str, str] = {row["key"]: row["reply"] for row in kept}

    def cues(
        self, writer: Writer, requests: Sequence[Request], attempt: int
    ) -> list[list[OptionCues]]:
        found: list[list[OptionCues]] = [[] for _ in requests]
        for again in range(writer.ask_again + 1):
            keys = {
                row: digest(writer.identify(request, attempt), *[again] * bool(again))
                for row, request in enumerate(requests)
                if not any(found[row])
            }
            missing = {key: requests[row] for row, key in keys.items() if not self._has(key)}
            held = {row: key for row, key in keys.items() if key not in missing}
            for row, key in held.items():
                found[row] = self._parse(writer, key, requests[row])
            self._ask(missing, writer, attempt)
            for row in keys.keys() - held.keys():
                found[row] = self._parse(writer, keys[row], requests[row])
        return found

    def save(self) -> None:
        rows = [{"key": key, "reply": reply} for key, reply in sorted(self._known.items())]
        write_table(self._path, pa.Table.from_pylist(rows, _SCHEMA))

    def _has(self, key: str) -> bool:
        if key not in self._known:
            with suppress(CvqaError, KeyError):
                self._known[key] = read_record(_stored(key))["reply"]
        return key in self._known

    def _parse(self, writer: Writer, key: str, request: Request) -> list[OptionCues]:
        if any(cues := writer.parse(self._known[key], request)):
            self._any_usable = True
        else:
            self._useless.add(key)
        return cues

    def _ask(self, missing: dict[str, Request], writer: Writer, attempt: int) -> None:
        """A writer whose replies, old and new, are all unusable is not paid for the rest."""

        def ask(key: str) -> str:
            if not self._has(key):  # Another run may have asked meanwhile.
                reply = writer.ask(missing[key], attempt).encode(errors="replace").decode()
                self._known[key] = reply
                write_record(_stored(key), {"reply": reply})
            return key

        with ThreadPoolExecutor(writer.concurrency) as pool:
            calls = [pool.submit(ask, key) for key in missing]
            try:
                for call in track(as_completed(calls), "Writing cues", "question", len(calls)):
                    reply = self._known[key := call.result()]
                    self.asked += 1
                    if not self._any_usable:
                        self._parse(writer, key, missing[key])
                    if not self._any_usable and len(self._useless) >= _MOST_USELESS:
                        raise CvqaError(
                            f"none of {len(self._useless)} replies held a cue. "
                            f"The last: {quote(reply, 300)}. {writer.advice}"
                        )
            except BaseException:  # Calls under way are paid for, so they finish and are kept.
                writer.stop()
                pool.shutdown(cancel_futures=True)
                raise


def _stored(key: str) -> Path:
    return store_path("cues", key[:2], f"{key}.json")
