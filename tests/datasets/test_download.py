import dataclasses
import hashlib
import http.server
import threading

import pytest

from pynet.datasets import fashion_mnist, mnist
from tests.datasets.files import PUBLISHED, assert_is_the_data_set

FILE = "t10k-images-idx3-ubyte.gz"
CONTENT = PUBLISHED[FILE]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/")
        self.server.requests.append(name)
        status, length, body = self.server.faults.get(
            name, (200, len(PUBLISHED[name]), PUBLISHED[name])
        )
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Point both data sets at a server on loopback, and at an empty cache."""
    monkeypatch.setenv("PYNET_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults = [], {}
        url = f"http://127.0.0.1:{server.server_port}/"
        for module in mnist, fashion_mnist:
            checksums = {
                name: hashlib.sha256(PUBLISHED[name]).hexdigest()
                for name in module._DOWNLOAD.checksums
            }
            local = dataclasses.replace(module._DOWNLOAD, url=url, checksums=checksums)
            monkeypatch.setattr(module, "_DOWNLOAD", local)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_each_data_set_is_downloaded_once_into_its_own_folder(server, tmp_path):
    for module in mnist, fashion_mnist, mnist, fashion_mnist:
        assert_is_the_data_set(module.load_data())
    assert server.requests == 2 * list(PUBLISHED)
    assert {folder.name for folder in tmp_path.iterdir()} == {"mnist", "fashion_mnist"}


def test_the_default_path_of_keras_means_the_download():
    assert_is_the_data_set(mnist.load_data(path="mnist.npz"))


def test_a_damaged_cache_is_mended(server, tmp_path):
    mnist.load_data()
    (tmp_path / "mnist" / FILE).write_bytes(CONTENT[:-1])
    assert_is_the_data_set(mnist.load_data())
    assert server.requests == [*PUBLISHED, FILE]


FAULTS = {
    "not found": (404, 0, b""),
    "connection lost": (200, len(CONTENT), CONTENT[:100]),
    "other content": (200, len(CONTENT), CONTENT[::-1]),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_broken_download_is_named_and_leaves_only_good_files(server, tmp_path, fault):
    server.faults[FILE] = fault
    with pytest.raises(OSError, match=f"(?s)could not download .*{FILE}.*path=FOLDER"):
        mnist.load_data()
    cached = {file.name: file.read_bytes() for file in (tmp_path / "mnist").iterdir()}
    assert cached == {name: PUBLISHED[name] for name in PUBLISHED if name.startswith("train")}
    server.faults.clear()
    assert_is_the_data_set(mnist.load_data())
