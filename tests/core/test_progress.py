"""Progress in a log and in a terminal, by a clock that the tests move."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from cvqa.core.progress import progress_bar, track


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr("tqdm.std.time", lambda: now.seconds)
    return now


def logged(capsys):
    *lines, rest = capsys.readouterr().err.split("\n")
    assert rest == ""
    assert all(line and line.isprintable() for line in lines)
    return lines


def test_lines_come_at_doubling_times_and_at_the_end(clock, capsys):
    for _ in track(range(100), "Reading", "row"):
        clock.seconds += 1
    lines = logged(capsys)
    assert [line.split()[2] for line in lines] == [f"{n}/100" for n in (10, 20, 40, 80, 100)]
    assert lines[1].startswith("Reading:  20% 20/100 [00:20<01:20")


def test_hours_of_nested_bars_share_a_few_lines(clock, capsys):
    for task in track(range(200), "Cells", "cell"):
        with progress_bar(f"task {task}", 90, "question", leave=False) as bar:
            for _ in range(90):
                clock.seconds += 1
                bar.update()
    lines = logged(capsys)
    assert len(lines) == 10 + 3 + 1  # Doubling up to 5,120 s, hourly up to 18,000 s, and the end.
    assert lines[0].startswith("Cells:   0% 0/200")
    assert "; task 0:  11% 10/90" in lines[0]
    assert lines[-1].startswith("Cells: 100% 200/200")


def test_short_work_is_silent_and_abandoned_work_leaves_no_trace(clock, capsys):
    for _ in track(range(9), "Abandoned", "row"):
        clock.seconds += 3
        break
    unused = track(range(9), "Never begun", "row")
    assert logged(capsys) == []
    with progress_bar("a\x1b[2J\r.zip", None, "B", unit_scale=True) as bar:
        clock.seconds += 10
        bar.update(5000)
    assert [line.split(" [00:10")[0] for line in logged(capsys)] == [r"a\x1b[2J .zip: 5.00kB"] * 2
    assert list(unused) == list(range(9))


def test_a_terminal_gets_a_bar_that_redraws_itself(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for _ in track(range(5), "Reading", "row"):
        clock.seconds += 1
    assert capsys.readouterr().err.count("\rReading") > 2


class Hub(BaseHTTPRequestHandler):
    """Has any file that is asked for."""

    def do_HEAD(self):
        self.send_response(200)
        for header in (("X-Repo-Commit", "0" * 40), ("ETag", "1"), ("Content-Length", "2")):
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")


DOWNLOAD_AND_LOAD = """
from cvqa.backbones.pretrained import load_frozen
from cvqa.backbones.sources import hub_file, pin
assert hub_file("some/model", None, "config.json").read_text() == "{}"
load_frozen("BlipForQuestionAnswering", pin("tiny-blip", None))
"""


def test_the_bars_of_the_hub_and_of_transformers_stay_out_of_a_log(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if key[:3] != "HF_"} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "CVQA_CACHE": str(tmp_path),
        }
        command = [sys.executable, "-c", DOWNLOAD_AND_LOAD]
        done = subprocess.run(command, env=environment, capture_output=True)
        hub.shutdown()
    assert (done.returncode, done.stderr) == (0, b"")
