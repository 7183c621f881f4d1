"""Fetching the pinned tree, from an index of the test's own."""

import dataclasses
import hashlib
import os
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from small_tree import CONVERT, FILES

from tq1gen.commit import pinned_tree
from tq1gen.commit.pin import Release
from tq1gen.errors import InputError

pytestmark = pytest.mark.slow  # each asks pip for its settings


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The folder of an index's page for the package. pip's own settings are hidden."""
    for name in [name for name in os.environ if name.upper().startswith("PIP_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    (tmp_path / "simple/llama-cpp-python").mkdir(parents=True)
    return tmp_path / "simple/llama-cpp-python"


@pytest.fixture
def release(index, small, git, tmp_path):
    """An archive whose build backend does not exist, and which has a path too long for any file system."""
    (tmp_path / "pyproject.toml").write_text("[build-system]\nrequires = []\nbuild-backend = 'absent'\n")
    sdist = index / "llama_cpp_python-1.0.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        archive.add(tmp_path / "pyproject.toml", "top/pyproject.toml")
        archive.add(tmp_path / "pyproject.toml", "top/" + "long" * 100)
        archive.add(small / ".git", "top/.git/modules/vendor/llama.cpp")
    return Release("1.0", hashlib.sha256(sdist.read_bytes()).hexdigest(), git(small, "rev-parse", "HEAD"))


def test_the_index_of_pips_settings_is_used_and_no_backend_runs(release, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "pip.conf").write_text(
            f"[global]\nindex-url = {address}/absent\nextra-index-url = {address}/other\n"
            f"[download]\nextra-index-url = {address}/simple\n"
        )
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("PIP_INDEX_URL", f"{address}/absent")  # whatever the machine's own files say
        try:
            tree = pinned_tree(release)
        finally:
            server.shutdown()
    assert (tree / CONVERT).read_text() == FILES[CONVERT]
    assert list((tmp_path / "cache").iterdir()) == [tree]


def test_a_wrong_hash_gives_the_remedy_and_leaves_no_tree(release, index, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path / 'absent'} {index}")
    with pytest.raises(InputError, match=r"(?s)does not have the hash 0{64}.*index and proxy settings"):
        pinned_tree(dataclasses.replace(release, sha256="0" * 64))
    assert list((tmp_path / "cache").iterdir()) == []
    assert (pinned_tree(release) / CONVERT).is_file()
