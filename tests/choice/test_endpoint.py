"""The endpoint client, against a server on loopback."""

import json
import shutil
import threading
import time
from contextlib import closing
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from cvqa.choice.cues.cue import OptionCues, Request
from cvqa.choice.cues.endpoint import Endpoint
from cvqa.choice.cues.params import EndpointParams
from cvqa.choice.cues.prompts import GUIDANCE
from cvqa.choice.cues.replies import Replies
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.pipeline.project.params_file import update_params
from cvqa.pipeline.project.stages import run_pipeline

KEY = "sk-very-secret-key"
CUES = json.dumps(
    {"options": [{"positive": [["a tail", "a long tail", "tail"]], "negative": ["wings"]}] * 2}
)


def completion(content, **more):
    return 200, {}, json.dumps({"choices": [{"message": {"content": content, **more}}]})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        with server.lock:
            server.calls.append((time.monotonic(), self.path, self.headers, json.loads(body)))
            reply = server.script.pop(0) if server.script else completion(CUES)
            server.open += 1
            server.most = max(server.most, server.open)
        time.sleep(0.6 if reply == "hang" else server.delay)
        with server.lock:
            server.open -= 1
        if reply != "hang":
            status, headers, text = reply
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("CVQA_CUE_KEY", KEY)
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        vars(served).update(calls=[], script=[], open=0, most=0, delay=0, lock=threading.Lock())
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.fixture
def ask(server, tmp_path):
    Image.new("RGB", (8, 8), "red").save(path := tmp_path / "x.png")

    def run(count=1, attempt=0, **settings):
        url = f"http://127.0.0.1:{server.server_port}/v1/"
        params = EndpointParams(
            **{"url": url, "model": "m", "concurrency": 1, "longest_wait": 0.01, **settings}
        )
        requests = [
            Request(str(n), file_digest(path), path, f"what {n}?", ["cat", "dog"])
            for n in range(count)
        ]
        replies = Replies(tmp_path / "replies.parquet")
        with closing(Endpoint(params, "full")) as writer:
            return replies.cues(writer, requests, attempt), replies

    return run


def test_a_call_has_the_image_the_question_and_the_key(server, ask):
    [[cat, _]], _ = ask()
    [(_, path, headers, body)] = server.calls
    image, text = body["messages"][0]["content"]
    assert (path, headers["authorization"], body["model"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
        "m",
    )
    assert image["image_url"]["url"].startswith("data:image/jpeg;base64,/9j/")
    assert "what 0?\nOptions:\n1. cat\n2. dog" in text["text"]
    assert cat.positive == [["a tail", "a long tail", "tail"]]
    assert cat.negative == [["wings", "a picture of wings", "wings can be seen"]]


def test_no_call_is_made_twice_after_a_failure_or_without_the_store(
    server, ask, monkeypatch, tmp_path
):
    server.script = [completion(CUES), completion("nonsense"), *[(404, {}, "gone")] * 9]
    with pytest.raises(CvqaError, match=r"status 404.*\n.*asks only for the rest"):
        ask(5)
    server.script, server.calls = [], []
    cues, replies = ask(5)
    assert len(server.calls) == 3
    replies.save()
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "another store"))
    assert ask(5)[0] == cues
    assert len(server.calls) == 3
    ask(1, attempt=1)
    assert len(server.calls) == 4


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_honoured(server, ask, form):
    header = "1" if form == "seconds" else formatdate(time.time() + 2.5, usegmt=True)
    server.script = [(429, {"Retry-After": header}, "slow down")]
    assert all(ask(longest_wait=5.0)[0][0])
    assert server.calls[1][0] - server.calls[0][0] >= 1


def test_a_long_retry_after_stops_the_stage(server, ask):
    server.script = [(429, {"Retry-After": "86400"}, "tomorrow")]
    with pytest.raises(CvqaError, match="asks to wait 86,400 s"):
        ask()


def test_passing_failures_are_retried_a_bounded_number_of_times(server, ask):
    failures = ["hang", (503, {}, "busy"), (200, {}, "<html>")]
    server.script = list(failures)
    with pytest.raises(CvqaError, match="failed 3 times, last with a reply that is no chat"):
        ask(retries=2, timeout=0.4)
    server.script = failures[1:]
    assert all(ask(retries=2)[0][0])


def test_concurrency_is_bounded(server, ask):
    server.delay = 0.1
    ask(9, concurrency=3)
    assert 1 < server.most <= 3


@pytest.mark.parametrize(
    "reply",
    [
        completion(None, refusal="I cannot help."),
        completion("Sorry, I can't."),
        completion('{"options": [{"positive": ["only one entry"]}]}'),
        completion(CUES[:60]),
        completion("\ud800"),
        (400, {}, '{"error": {"code": "content_policy_violation"}}'),
    ],
)
def test_a_refused_or_malformed_reply_gives_no_cues_and_is_not_paid_again(server, ask, reply):
    server.script = [reply]
    assert ask()[0] == ask()[0] == [[OptionCues(), OptionCues()]]
    assert len(server.calls) == 1


def test_a_useless_endpoint_is_stopped_early_and_can_be_asked_again(server, ask):
    server.script, server.delay = [completion("Say what?")] * 40, 0.01
    with pytest.raises(CvqaError, match=r"none of 10 replies held a cue. The last: 'Say what\?'"):
        ask(40)
    with pytest.raises(CvqaError, match="held a cue"):
        ask(40)  # The replies that it holds count too.
    paid, server.script = len(server.calls), []
    assert paid < 20
    assert all(map(all, ask(40, ask_again=1)[0]))
    assert len(server.calls) == paid + 40


def test_a_stand_in_key_leaves_replies_alone(ask, monkeypatch):
    monkeypatch.setenv("CVQA_CUE_KEY", "tail")
    assert ask()[0][0][0].positive[0][0] == "a tail"


@pytest.mark.xdist_group("choice")
def test_the_stage_writes_cues_with_both_prompts_once(server, choice_project, tmp_path):
    project = shutil.copytree(choice_project, tmp_path / "project")
    endpoint = {"url": f"http://127.0.0.1:{server.server_port}", "model": "m"}
    overlay = {
        "choice_data": {"train_questions": 6, "held_out_questions": 6, "options": 2},
        "cues": {"source": "endpoint", "endpoint": endpoint, "regenerations": 0},
        "choice_studies": {"run": ["prompts"], "seeds": 1},
    }
    update_params(project / "params.yaml", overlay)
    run_pipeline(project)
    prompts = [body["messages"][0]["content"][1]["text"] for *_, body in server.calls]
    assert sorted(text.startswith(GUIDANCE["full"]) for text in prompts) == [False] * 6 + [True] * 6
    assert "Minimal prompt" in (project / "reports/results.md").read_text()
    shutil.rmtree(tmp_path / "store")
    run_pipeline(project, "cues", "cues")
    assert len(server.calls) == 12


def test_the_key_is_never_written_down(server, ask, tmp_path):
    server.script = [(401, {}, f"Wrong key {KEY}"), completion(f"You sent {KEY}")]
    with pytest.raises(CvqaError, match="Is CVQA_CUE_KEY right") as caught:
        ask()
    assert KEY not in str(caught.value)
    ask()
    [stored] = (tmp_path / "store").rglob("*.json")
    assert "You sent $CVQA_CUE_KEY" in stored.read_text()
    with pytest.raises(ValueError, match="put the key in CVQA_CUE_KEY"):
        EndpointParams(url="http://me:secret@127.0.0.1/v1")
