"""fetch_imdb, against a small archive served on loopback."""

import hashlib
import http.server
import io
import tarfile
import threading

import pytest

from sknumembed import datasets

# scikit-learn leaves the response of a failed attempt for the garbage collector to close.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

FILES = {
    "train/pos/10_9.txt": "Très bon<br />",
    "train/pos/2_8.txt": "Good",
    "train/neg/0_1.txt": "Bad",
    "train/unsup/0_0.txt": "No label",
    "test/neg/0_2.txt": "Dull",
    "README": "Not a review",
}


@pytest.fixture
def server(monkeypatch):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in FILES.items():
            member = tarfile.TarInfo(f"aclImdb/{name}")
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    archive = buffer.getvalue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fault = self.server.faults.pop(0) if self.server.faults else None
            self.server.n_requests += 1
            self.send_response(503 if fault == "busy" else 200)
            self.send_header("Content-Length", str(len(archive)))
            self.end_headers()
            self.wfile.write({"cut": archive[:20], "wrong": archive[::-1]}.get(fault, archive))

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.n_requests = [], 0
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets, "_IMDB_URL", f"http://127.0.0.1:{server.server_port}/imdb")
        monkeypatch.setattr(datasets, "_IMDB_SHA256", hashlib.sha256(archive).hexdigest())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_download_once_and_read(server, tmp_path):
    train = datasets.fetch_imdb(data_home=tmp_path)
    assert (train.data, train.target.tolist()) == (["Bad", "Good", "Très bon<br />"], [0, 1, 1])
    texts, labels = datasets.fetch_imdb(subset="all", data_home=tmp_path, return_X_y=True)
    assert (texts[3:], labels[3:].tolist(), server.n_requests) == (["Dull"], [0], 1)


def test_retries_and_replaces_a_damaged_cache(server, tmp_path):
    (tmp_path / "aclImdb_v1.tar.gz").write_text("damaged")
    server.faults = ["busy", "cut"]
    with pytest.warns(UserWarning, match="Retry|re-downloading"):
        assert datasets.fetch_imdb(subset="test", data_home=tmp_path, delay=0).data == ["Dull"]


@pytest.mark.parametrize(
    ("fault", "message"), [("busy", "503"), ("cut", "incomplete"), ("wrong", "checksum")]
)
def test_a_failed_download_leaves_nothing(server, tmp_path, fault, message):
    server.faults = [fault]
    with pytest.raises(OSError, match=message):
        datasets.fetch_imdb(data_home=tmp_path, n_retries=0)
    assert not list(tmp_path.iterdir())


def test_offline(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match="offline.*save it as"):
        datasets.fetch_imdb(data_home=tmp_path, n_retries=0)


def test_without_leave_to_download(server, tmp_path):
    with pytest.raises(OSError, match="No intact IMDB archive.*download_if_missing is False"):
        datasets.fetch_imdb(data_home=tmp_path, download_if_missing=False)
    assert server.n_requests == 0
