"""How much the service takes on, and from whom."""

import re
from dataclasses import dataclass

from cvqa.core.errors import CvqaError

_ORIGIN = re.compile(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d+)?")


@dataclass(frozen=True)
class Limits:
    token: str | None = None
    local_names_only: bool = False
    """Refuse a Host header that names another machine."""
    body_bytes: int = 20_000_000
    queue: int = 64
    """Whole requests that may be waiting or running at one time."""
    uploads: int = 512
    """Requests that may be uploading at one time: half of a process's usual limit on open files."""
    upload_seconds: float = 60
    idle_seconds: float = 10
    """A connection with no request under way is closed after this long, or up to twice."""
    pixels: int = 150_000_000
    batch: int = 1
    """Questions of different requests that may share a pass."""
    origins: tuple[str, ...] = ()
    always_answer: bool = False
    """In the chat route, give an abstention's best guess as content, in place of a refusal."""


def web_origin(text: str) -> str:
    """As a browser sends it, which is what it must equal."""
    origin = text.strip().lower().rstrip("/")
    if not _ORIGIN.fullmatch(origin):
        raise CvqaError(f"--cors-origin takes a site, such as https://app.example, not {text!r}.")
    return origin.removesuffix(":443" if origin.startswith("https") else ":80")
