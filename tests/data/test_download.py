"""Every request here goes to a server that the test starts on loopback."""

import io
import shutil
import stat
import struct
import threading
import zipfile
from collections import deque
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random
from types import SimpleNamespace

import httpx2
import pytest
import typer
from typer.testing import CliRunner

from cvqa.cli.disk import download
from cvqa.core.errors import CvqaError
from cvqa.data.download import archives, transfer
from cvqa.data.download.archives import unpack_zip
from cvqa.data.download.fetch import DATA_SETS, download_data_set
from cvqa.data.download.transfer import fetch

BODY = Random(0).randbytes(5000)
LIMIT = 10**6


class Publisher(BaseHTTPRequestHandler):
    """Serves `server.files`, and spoils each response in the way that `server.faults` says next."""

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Range"]))
        fault = server.faults.popleft() if server.faults else None
        body = server.files.get(self.path)
        if self.path == "/moved":
            return self.reply(302, {"Location": "/file"})
        if body is None or isinstance(fault, int):
            return self.reply(fault or 404, {})
        status, headers = 200, dict(server.version)
        unchanged = self.headers["If-Range"] in server.version.values() or fault == "no if-range"
        if self.headers["Range"] and unchanged and fault != "no ranges":
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            start -= 10 * (fault == "wrong range")
            if start >= len(body):
                return self.reply(416, {"Content-Range": f"bytes */{len(body)}"}, b"<error/>")
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        if fault != "no length":
            headers["Content-Length"] = len(body)
        return self.reply(status, headers, body[:1000] if fault == "cut" else body)

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Publisher)
    server.files, server.version = {"/file": BODY}, {"ETag": '"one"'}
    server.faults, server.requests = deque(), []
    server.url = f"http://127.0.0.1:{server.server_port}"
    send = httpx2.HTTPTransport.handle_request

    def send_to_this_server_only(transport, request):
        assert str(request.url).startswith(f"{server.url}/")
        return send(transport, request)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", send_to_this_server_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(transfer, "RETRY_WAITS", (0, 0))
    threading.Thread(target=server.serve_forever, args=(0.005,)).start()
    yield server
    server.shutdown()
    server.server_close()


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in paths if path.suffix != ".done"}


def ranges(server):
    return [asked for _, asked in server.requests]


def interrupt(server, target):
    """Leave the first 1000 bytes behind, as a run that lost its connection would."""
    server.faults.extend(["cut", 503, 503])
    with pytest.raises(CvqaError, match=r"503.*again to carry on"):
        fetch(f"{server.url}/file", target, LIMIT)
    assert not target.exists()
    server.requests.clear()


def leave_free(monkeypatch, size):
    free = SimpleNamespace(free=archives._SPARE_BYTES + size)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: free)


def run(*arguments):
    app = typer.Typer()
    app.command()(download)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_vqa_v2_and_coco_share_a_folder_and_are_fetched_once(server, tmp_path):
    contents = {
        "v2_Questions_Train_mscoco.zip": "v2_OpenEnded_mscoco_train2014_questions.json",
        "v2_Questions_Val_mscoco.zip": "v2_OpenEnded_mscoco_val2014_questions.json",
        "v2_Annotations_Train_mscoco.zip": "v2_mscoco_train2014_annotations.json",
        "v2_Annotations_Val_mscoco.zip": "v2_mscoco_val2014_annotations.json",
        "train2014.zip": "train2014/COCO_train2014_000000000009.jpg",
        "val2014.zip": "val2014/COCO_val2014_000000000042.jpg",
    }
    server.files = {f"/{name}": zipped({path: name}) for name, path in contents.items()}
    options = ("--to", tmp_path, "--mirror", server.url)
    assert f"cvqa download coco --to {tmp_path}" in run("vqa-v2", *options)
    run("coco", *options)
    assert files_in(tmp_path) == set(contents.values())
    assert all((tmp_path / path).read_text() == name for name, path in contents.items())
    assert "already unpacked" in run("coco", *options)
    assert len(server.requests) == len(contents)


def test_tdiuc_loses_its_wrapper_and_hidden_files(server, tmp_path, monkeypatch):
    names = ["TDIUC/", "TDIUC/Questions/q.json", "TDIUC/.git/config", "__MACOSX/TDIUC/q.json"]
    server.files["/TDIUC.zip"] = zipped(dict.fromkeys(names, ""))
    monkeypatch.chdir(tmp_path)
    run("tdiuc", "--mirror", f"{server.url}/")
    assert files_in(tmp_path) == {"tdiuc/Questions/q.json"}


def test_every_data_set_is_in_the_help_and_uses_https():
    words = run("--help").replace(",", " ").replace(".", " ").split()
    assert set(DATA_SETS) <= set(words)
    urls = [archive.url for data_set in DATA_SETS.values() for archive in data_set.archives]
    assert len(urls) == 10
    assert all(url.startswith("https://") for url in urls)


def test_an_unknown_name_lists_the_known_ones(server, tmp_path):
    with pytest.raises(CvqaError, match=r"'vqa'.*vqa-v2"):
        download_data_set("vqa", tmp_path, print, server.url)


def test_a_page_in_place_of_the_archive_is_not_kept(server, tmp_path):
    server.files["/vqa-rad.zip"] = b"<html>Sign in</html>"
    with pytest.raises(CvqaError, match=r"vqa-rad\.zip is damaged"):
        download_data_set("vqa-rad", tmp_path, print, server.url)
    server.files["/vqa-rad.zip"] = zipped({"a b.json": "[]"})
    download_data_set("vqa-rad", tmp_path, print, server.url)
    assert files_in(tmp_path) == {"a b.json"}


def test_a_full_disk_stops_each_stage_and_loses_no_work(server, tmp_path, monkeypatch):
    server.files["/vqa-rad.zip"] = zipped({"zeros": bytes(50_000)})
    for free, stage in ((10, "Downloading"), (10_000, "Unpacking")):
        leave_free(monkeypatch, free)
        with pytest.raises(CvqaError, match=rf"{stage} vqa-rad\.zip needs .* free"):
            download_data_set("vqa-rad", tmp_path, print, server.url)
    leave_free(monkeypatch, 50_000)
    download_data_set("vqa-rad", tmp_path, print, server.url)
    assert files_in(tmp_path) == {"zeros"}
    assert len(server.requests) == 2


def test_retries_go_on_for_as_long_as_they_gain_ground(server, tmp_path):
    server.faults.extend([None, "cut"] * 4)
    fetch(f"{server.url}/moved", tmp_path / "file", LIMIT)
    assert ranges(server)[1::2] == [None, *(f"bytes={n}000-" for n in range(1, 5))]
    assert (tmp_path / "file").read_bytes() == BODY
    assert files_in(tmp_path) == {"file"}


@pytest.mark.parametrize(
    ("version", "asked"),
    [
        ({"ETag": '"one"'}, "bytes=1000-"),
        ({"Last-Modified": "Wed, 11 Jul 2018 05:08:47 GMT"}, "bytes=1000-"),
        ({"ETag": 'W/"weak"'}, None),
        ({}, None),
    ],
)
def test_a_later_run_resumes_only_a_file_that_it_can_identify(server, tmp_path, version, asked):
    server.version = version
    interrupt(server, tmp_path / "file")
    fetch(f"{server.url}/file", tmp_path / "file", LIMIT)
    assert ranges(server) == [asked]
    assert (tmp_path / "file").read_bytes() == BODY


@pytest.mark.parametrize("fault", [None, "no if-range"])
def test_a_changed_file_is_never_spliced(server, tmp_path, fault):
    interrupt(server, tmp_path / "file")
    server.files["/file"], server.version = BODY[::-1], {"ETag": '"two"'}
    server.faults.append(fault)
    fetch(f"{server.url}/file", tmp_path / "file", LIMIT)
    assert (tmp_path / "file").read_bytes() == BODY[::-1]


@pytest.mark.parametrize("fault", ["no ranges", "wrong range", "no length", 429])
def test_careless_servers_still_give_the_right_bytes(server, tmp_path, fault):
    interrupt(server, tmp_path / "file")
    server.faults.append(fault)
    fetch(f"{server.url}/file", tmp_path / "file", LIMIT)
    assert (tmp_path / "file").read_bytes() == BODY


def test_a_run_stopped_after_the_last_byte_fetches_nothing_again(server, tmp_path):
    interrupt(server, tmp_path / "file")
    (tmp_path / "file.part").write_bytes(BODY)
    fetch(f"{server.url}/file", tmp_path / "file", LIMIT)
    assert ranges(server) == ["bytes=5000-"]
    assert (tmp_path / "file").read_bytes() == BODY


def test_a_missing_file_is_not_retried(server, tmp_path):
    with pytest.raises(CvqaError, match="/gone: the server answered 404"):
        fetch(f"{server.url}/gone", tmp_path / "file", LIMIT)
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", [None, "no length"])
def test_an_oversized_download_is_dropped(server, tmp_path, fault):
    server.faults.append(fault)
    with pytest.raises(CvqaError, match=r"larger than the limit of 2\.0 kB"):
        fetch(f"{server.url}/file", tmp_path / "file", 2000)
    assert not files_in(tmp_path)


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("../escaped", "outside"),
        ("a/../../escaped", "outside"),
        ("..\\escaped", "outside"),
        ("{tmp_path}/escaped", "outside"),
        ("C:escaped", "outside"),
        (link("shortcut"), "link"),
        ("./first", "twice"),
    ],
)
def test_an_unsafe_entry_stops_everything_from_being_written(tmp_path, entry, cause):
    entry = entry.format(tmp_path=tmp_path) if isinstance(entry, str) else entry
    (tmp_path / "a.zip").write_bytes(zipped({"first": "fine", entry: "first"}))
    with pytest.raises(CvqaError, match=rf"a\.zip is refused.*{cause}"):
        unpack_zip(tmp_path / "a.zip", tmp_path / "out", LIMIT)
    assert files_in(tmp_path) == {"a.zip"}


def understate_size(archive):
    field = archive.index(b"PK\x01\x02") + 24
    return archive[:field] + struct.pack("<I", 10) + archive[field + 4 :]


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (zipped({"bomb": bytes(2 * LIMIT)}), r"2\.0 MB, over the limit of 1\.0 MB"),
        (understate_size(zipped({"bomb": bytes(2 * LIMIT)})), "damaged"),
        (zipped({"bomb": "a"}, zipfile.ZIP_BZIP2), "unsupported"),
        (zipped(dict.fromkeys("abcd", "")), "more than 3 entries"),
        (zipped({}), "no files"),
    ],
    ids=["large", "lying", "bzip2", "many", "empty"],
)
def test_limits_on_unpacking(tmp_path, monkeypatch, archive, cause):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 3)
    (tmp_path / "a.zip").write_bytes(archive)
    with pytest.raises(CvqaError, match=cause):
        unpack_zip(tmp_path / "a.zip", tmp_path / "out", LIMIT)
    assert files_in(tmp_path) == {"a.zip"}
