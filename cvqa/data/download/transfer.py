"""Fetch one large file over HTTP, and carry on after a dropped connection or an interrupted run."""

import json
import os
import re
import time
from http import HTTPStatus
from pathlib import Path

import httpx2

from cvqa.core.errors import CvqaError
from cvqa.core.progress import progress_bar, show_bytes
from cvqa.data.download.archives import require_space
from cvqa.storage.files import write_json

# In seconds. The count starts again whenever an attempt gains ground.
RETRY_WAITS = (1.0, 2.0, 4.0, 8.0)

_TIMEOUT = httpx2.Timeout(120, connect=20)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class _InterruptedError(Exception):
    """A failure that another attempt may get past."""


def fetch(url: str, target: Path, max_bytes: int) -> None:
    """Download `url` to `target`, which appears only once it is complete."""
    partial = _Partial(url, target)
    furthest, waits = partial.size(), iter(RETRY_WAITS)
    while True:
        try:
            _attempt(partial, max_bytes)
            break
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects) as error:
            raise CvqaError(f"Cannot download {url}: {error}") from error
        except (httpx2.TransportError, _InterruptedError) as error:
            if partial.size() > furthest:
                furthest, waits = partial.size(), iter(RETRY_WAITS)
            if (wait := next(waits, None)) is None:
                raise CvqaError(
                    f"Cannot download {url}: {str(error) or type(error).__name__}. "
                    "Run the command again to carry on."
                ) from error
            time.sleep(wait)
    os.replace(partial.path, target)
    partial.discard()


class _Partial:
    """The bytes so far, beside a note of which address and version of the file they are from."""

    def __init__(self, url: str, target: Path) -> None:
        self.url = url
        self.name = target.name
        self.path = target.with_name(f"{target.name}.part")
        self._note = target.with_name(f"{target.name}.part.json")

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def version(self) -> str | None:
        try:
            note = json.loads(self._note.read_bytes())
            return note["version"] if note["url"] == self.url else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def restart(self, version: str | None) -> None:
        self.discard()
        write_json(self._note, {"url": self.url, "version": version})

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._note.unlink(missing_ok=True)


def _attempt(partial: _Partial, max_bytes: int) -> None:
    # Ranges count bytes as sent, so the server must not compress them.
    headers = {"Accept-Encoding": "identity"}
    if partial.size() and (version := partial.version()):
        headers |= {"Range": f"bytes={partial.size()}-", "If-Range": version}
    with httpx2.stream(
        "GET", partial.url, headers=headers, follow_redirects=True, timeout=_TIMEOUT
    ) as response:
        total = _accept(response, partial)
        size = partial.size()
        _check_limit(partial, total or size, max_bytes)
        require_space(partial.path.parent, (total or size) - size, f"Downloading {partial.name}")
        bar = progress_bar(f"Downloading {partial.name}", total, "B", initial=size, unit_scale=True)
        with bar, partial.path.open("ab") as file:
            for chunk in response.iter_raw() if size != total else ():
                size += len(chunk)
                _check_limit(partial, size, max_bytes)
                file.write(chunk)
                bar.update(len(chunk))
    if total is not None and size != total:
        raise _InterruptedError(f"the server sent {size} of {total} bytes")


def _accept(response: httpx2.Response, partial: _Partial) -> int | None:
    """Ready `partial` for this response's body, and return the whole file's size if it is known."""
    status, headers = response.status_code, response.headers
    version = _version(headers)
    if status == HTTPStatus.OK:
        partial.restart(version)
        return int(headers["Content-Length"]) if "Content-Length" in headers else None
    if status in (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
        # Some servers ignore If-Range, so check that the rest is of the same file.
        if version in (None, partial.version()):
            content_range = headers.get("Content-Range", "")
            if content_range == f"bytes */{partial.size()}":
                return partial.size()
            if (span := _CONTENT_RANGE.fullmatch(content_range)) and int(span[1]) == partial.size():
                return int(span[2])
        partial.discard()
        raise _InterruptedError("the server did not carry on from the bytes already here")
    answer = f"the server answered {status} {response.reason_phrase}"
    if response.is_server_error or status == HTTPStatus.TOO_MANY_REQUESTS:
        raise _InterruptedError(answer)
    raise CvqaError(f"Cannot download {partial.url}: {answer}.")


def _version(headers: httpx2.Headers) -> str | None:
    """What If-Range may name: a strong ETag, or else the date. Without either, never resume."""
    etag = headers.get("ETag")
    return etag if etag and not etag.startswith("W/") else headers.get("Last-Modified")


def _check_limit(partial: _Partial, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        partial.discard()
        raise CvqaError(f"{partial.url} is larger than the limit of {show_bytes(max_bytes)}.")
