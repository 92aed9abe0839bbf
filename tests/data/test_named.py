import hashlib
import http.server
import threading

import pytest

import granjax
from granjax.data.sources import SOURCES, Source

BODY = b"@relation r\n@attribute a real\n@attribute y {0,1}\n@data\n1,0\n"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(BODY)


@pytest.fixture
def stop_server(monkeypatch, tmp_path):
    """Serves "emotions" on loopback with an empty cache, and yields a function that stops it."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/emotions.arff"
    monkeypatch.setitem(SOURCES, "emotions", Source(url, hashlib.sha256(BODY).hexdigest(), -1))
    monkeypatch.delenv("GRANJAX_DATA", raising=False)
    monkeypatch.setenv("GRANJAX_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def shut_down():
        server.shutdown()
        server.server_close()

    yield shut_down
    shut_down()


def test_download_is_cached_for_offline_use(stop_server):
    assert granjax.read_dataset("Emotions").label_names == ["y"]
    stop_server()
    assert granjax.read_dataset("emotions").x.tolist() == [[1]]


def test_checksum_mismatch_raises_and_discards_the_file(stop_server, monkeypatch, tmp_path):
    monkeypatch.setitem(SOURCES, "emotions", SOURCES["emotions"]._replace(sha256="0" * 64))
    with pytest.raises(ValueError, match="wrong checksum"):
        granjax.read_dataset("emotions")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_connection_error_names_the_url_and_target_path(stop_server):
    stop_server()
    with pytest.raises(ValueError, match=r"save http.*emotions.arff as .*multilabel.emotions.arff"):
        granjax.read_dataset("emotions")


def test_malformed_proxy_error_omits_the_password(stop_server, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("http_proxy", "http://me:hunter2@127.0.0.1:port")
    with pytest.raises(ValueError, match=r"InvalidURL.*127.0.0.1:port.*save http") as error_info:
        granjax.read_dataset("emotions")
    assert "hunter2" not in str(error_info.value)
