"""Keeping the questions and images that a service is asked, up to a size."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning, show_bytes
from cvqa.data.images import content_name
from cvqa.serving.answer import Answer
from cvqa.storage.files import FORMAT_VERSION, atomic, clear_abandoned, hide_from_git

QUESTIONS = "questions.jsonl"
_OPENING = b'{"time": '


class TrafficLog:
    """A file of questions, as `cvqa predict` reads them, beside a folder of their images."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._lock, self._warned = threading.Lock(), set[str]()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()) and not _is_log(folder / QUESTIONS):
            raise CvqaError(f"{folder} holds other files than a log. Name a new or empty folder.")
        (folder / QUESTIONS).touch(mode=0o600)
        hide_from_git(folder)
        # The folder itself may be the user's, and open to others.
        (images := folder / "images").mkdir(exist_ok=True)
        if images.stat().st_mode & 0o077:
            with suppress(PermissionError):  # Some mounted volumes have no modes.
                images.chmod(0o700)
        clear_abandoned(images)
        self._size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def record(
        self, image: bytes, question: str, options: Sequence[str] | None, answer: Answer
    ) -> None:
        """A log that is full or cannot be written warns once, and never fails a request."""
        name = f"images/{content_name(image)}"
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "image": name,
            "question": question,
            **({"options": options} if options else {}),
            # Not `answer`, which a reader would take for the truth.
            "prediction": answer.answer,
            **{
                key: getattr(answer, key)
                for key in ("confidence", "abstained", "familiar", "model")
            },
            "format_version": FORMAT_VERSION,
        }
        with self._lock:
            try:
                self._append(self._folder / name, image, f"{json.dumps(entry)}\n".encode())
            except (OSError, CvqaError) as error:
                self._warn("failed", f"A question was not logged, and others may not be: {error}")

    def _append(self, image_path: Path, image: bytes, line: bytes) -> None:
        new = not image_path.exists()
        if self._size + (size := len(line) + new * len(image)) > self._most_bytes:
            limit = show_bytes(self._most_bytes)
            self._warn("full", f"The log in {self._folder} has reached its {limit}.")
            return
        if new:
            with atomic(image_path) as scratch:
                scratch.touch(mode=0o600)
                scratch.write_bytes(image)
        self._size += size
        with (self._folder / QUESTIONS).open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            # A line that a crash or a full disk cut short must not swallow the next.
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            print_warning(message)


def _is_log(path: Path) -> bool:
    """Labelled data may have the same name, and must not be written to."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _OPENING.startswith(file.read(len(_OPENING)))


def questions_file(path: Path) -> Path:
    """The file of questions in a log's folder, or any other file as it is."""
    if path.is_dir() and not (path / QUESTIONS).exists():
        raise CvqaError(f"{path} is not a service's log, which has {QUESTIONS}. Name a file.")
    return path / QUESTIONS if path.is_dir() else path
