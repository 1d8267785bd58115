from hashlib import sha256
from http.server import SimpleHTTPRequestHandler

import pytest

from uqt.datasets._download import fetch

CONTENT = b"1,2\n3,4\n"
SHA256 = sha256(CONTENT).hexdigest()


def test_downloads_once(tmp_path, data_dir):
    original = tmp_path / "served" / "data.csv"
    original.write_bytes(CONTENT)
    assert fetch("data.csv", SHA256) == data_dir / "data.csv"
    original.unlink()
    assert fetch("data.csv", SHA256).read_bytes() == CONTENT


def test_read_only_cache(data_dir):
    data_dir.mkdir()
    (data_dir / "data.csv").write_bytes(CONTENT)
    data_dir.chmod(0o555)
    modified = data_dir.stat().st_mtime_ns
    assert fetch("owner/repository/commit/data.csv", SHA256).read_bytes() == CONTENT
    assert data_dir.stat().st_mtime_ns == modified
    data_dir.chmod(0o755)


def test_a_different_file_in_the_cache_is_kept(tmp_path, data_dir):
    (tmp_path / "served" / "data.csv").write_bytes(CONTENT)
    data_dir.mkdir()
    (data_dir / "data.csv").write_bytes(b"my own")
    with pytest.raises(ValueError, match="checksum differs"):
        fetch("data.csv", SHA256)
    assert (data_dir / "data.csv").read_bytes() == b"my own"


def test_a_corrupt_download_is_discarded(tmp_path, data_dir):
    (tmp_path / "served" / "data.csv").write_bytes(CONTENT[:3])
    with pytest.raises(ValueError, match="wrong checksum"):
        fetch("data.csv", SHA256)
    assert not list(data_dir.iterdir())


def test_offline(server, data_dir):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match=r"(?s)Could not download http.*data\.csv.*UQT_DATA_DIR"):
        fetch("data.csv", SHA256)
    assert not list(data_dir.iterdir())


def test_a_busy_server_is_tried_again_and_the_file_follows_the_umask(tmp_path, monkeypatch):
    (tmp_path / "served" / "data.csv").write_bytes(CONTENT)
    answers = [lambda handler: handler.send_error(503), SimpleHTTPRequestHandler.do_GET]
    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", lambda handler: answers.pop(0)(handler))
    assert fetch("data.csv", SHA256).stat().st_mode == (tmp_path / "served" / "data.csv").stat().st_mode
    assert not answers
