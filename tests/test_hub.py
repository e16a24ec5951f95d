"""The real hub client, against a small server on this machine that speaks the hub's protocol."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import huggingface_hub
import pytest
from mini_models import SPEC, mini_export, toy_rows, toy_shards

import tiny_audio
from tiny_audio import hub
from tiny_audio.cli.main import main
from tiny_audio.data.shards import find_shards
from tiny_audio.errors import UserError

COMMIT = "0" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = unquote(urlparse(self.path).path).strip("/").split("/")
        api = parts[0] == "api"
        owner, name, *rest = parts[2 if api else parts[0] == "datasets" :]
        repository, headers, body = self.server.root / name, {"X-Repo-Commit": COMMIT}, b"{}"
        absent = not repository.is_dir() or parts[-1] == self.server.lost
        status = 404 if absent else 401 if name == "gated" and not api else 200
        if status == 401:
            headers["X-Error-Code"] = "GatedRepo"
        elif status == 200 and not api:
            body = repository.joinpath(*rest[2:]).read_bytes()
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        elif status == 200:
            files = [{"rfilename": str(f.relative_to(repository))} for f in sorted(repository.rglob("*.*"))]
            body = json.dumps({"id": f"{owner}/{name}", "sha": COMMIT, "siblings": files}).encode()
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, address = tmp_path / "hub", f"http://127.0.0.1:{server.server_port}"
        server.lost = None
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_shards_and_exports_load_by_hub_id_and_then_from_the_cache(server):
    toy_shards(server.root / "corpus", toy_rows(60, language="en"))
    mini_export(server.root / "model", SPEC)
    for _ in range(2):
        assert [file.name for file in find_shards("lab/corpus")] == ["en-shard-00000.parquet", "en-shard-00001.parquet"]
        assert tiny_audio.load("lab/model", "cpu").recognizer.export.frontend == SPEC
        server.root /= "gone"


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_a_timeout_of_years_does_not_stop_a_download(server, monkeypatch, setting):
    monkeypatch.setattr(huggingface_hub.constants, setting, 10**9)
    toy_shards(server.root / "corpus", toy_rows(60, language="en"))
    assert len(find_shards("lab/corpus")) == 2


def test_a_download_that_broke_off_is_not_taken_for_the_whole_corpus(server):
    toy_shards(server.root / "corpus", toy_rows(60, language="en"))
    server.lost = "en-shard-00001.parquet"
    with pytest.raises(UserError, match="Cannot get lab/corpus"):
        find_shards("lab/corpus")
    server.lost = None
    assert len(find_shards("lab/corpus")) == 2


def test_a_gated_model_names_the_remedy(server, tmp_path):
    (server.root / "gated").mkdir(parents=True)
    (server.root / "gated/config.json").write_text("{}")
    with pytest.raises(SystemExit, match=r"lab/gated.*gated.*hf auth login"):
        main(["train", "experiment=gemma3", "decoder.name=lab/gated", f"output_dir={tmp_path / 'run'}"])


def test_an_absent_data_set_is_reported_before_any_model_is_loaded(server, tmp_path):
    with pytest.raises(SystemExit, match="Cannot get MLCommons/peoples_speech"):
        main(["evaluate", "data=peoples", "model=/no/such/model", f"output_dir={tmp_path / 'run'}"])


def test_a_missing_repository_and_an_unreachable_hub_are_told_apart(server):
    with pytest.raises(UserError, match="does not have it"):
        hub.fetch_model("lab/absent")
    server.shutdown()
    server.socket.close()
    with pytest.raises(UserError, match="cannot be reached"):
        hub.fetch_model("lab/absent")
