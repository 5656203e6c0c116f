import hashlib
import threading

import pytest

import bias_bench
from bias_bench import DataUnavailable, InputError
from bias_bench.suites import sources
from bias_bench.suites.sources import Data, Pin, Source

from support import serve

CONTENT = b"one\ntwo\n"
MEMBER = "toy/a.txt"


@pytest.fixture
def toy(monkeypatch):
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    files = {f"toy/{x}.txt": Pin(origin=f"who/repo/abc/{x}.txt", sha256=sha256) for x in "ab"}
    table = {"toy": Source(summary="", licence="", citation="", files=files)}
    monkeypatch.setattr(sources, "sources", lambda: table)


def test_every_source_is_pinned_and_credited():
    for source in sources.sources().values():
        assert source.licence and source.citation
        assert bool(source.files or source.shipped or source.hub) == (source.licence != "your own")
        for pin in source.files.values():
            assert len(bytes.fromhex(pin.origin.split("/")[2])) == 20
            assert len(bytes.fromhex(pin.sha256)) == 32


def test_downloads_once_then_works_offline(toy, monkeypatch):
    asked = []
    with serve(lambda path, *_: asked.append(path) or (200, {}, CONTENT)) as url:
        monkeypatch.setenv("BIAS_BENCH_MIRROR", url)
        paths = bias_bench.pull_data("toy")
        assert bias_bench.pull_data("toy") == paths
    assert asked == ["/who/repo/abc/a.txt", "/who/repo/abc/b.txt"]
    assert Data().file("toy", MEMBER).read_bytes() == CONTENT


def test_a_damaged_cache_is_downloaded_again(toy, monkeypatch):
    with serve(lambda *_: (200, {}, CONTENT)) as url:
        monkeypatch.setenv("BIAS_BENCH_MIRROR", url)
        Data().file("toy", MEMBER).write_bytes(b"on")
        assert Data().file("toy", MEMBER).read_bytes() == CONTENT


def test_a_download_with_the_wrong_hash_is_refused_and_not_kept(toy, monkeypatch, tmp_path):
    with serve(lambda *_: (200, {}, b"a proxy's login page")) as url:
        monkeypatch.setenv("BIAS_BENCH_MIRROR", url)
        with pytest.raises(InputError, match="pinned sha256"):
            Data().file("toy", MEMBER)
    assert not list((tmp_path / "cache/toy").iterdir())


@pytest.mark.parametrize("reply", [(404, {}, b""), (200, {"Content-Length": 99}, b"cut"), None])
def test_out_of_reach_names_the_url_and_the_variable(toy, monkeypatch, reply):
    with serve(lambda *_: reply) as url:
        monkeypatch.setenv("BIAS_BENCH_MIRROR", url)
        with pytest.raises(DataUnavailable, match=f"{url}/who/repo/abc/a.txt.*BIAS_BENCH_DATA"):
            Data().file("toy", MEMBER)


def test_a_silent_server_is_waited_for_once(toy, monkeypatch):
    monkeypatch.setattr(sources, "TIMEOUT_SECONDS", 0.5)
    asked, done, data = [], threading.Event(), Data()

    def silent(path, *_):
        asked.append(path)
        done.wait()

    with serve(silent) as url:
        monkeypatch.setenv("BIAS_BENCH_MIRROR", url)
        for member in (MEMBER, "toy/b.txt"):
            with pytest.raises(DataUnavailable, match=member):
                data.file("toy", member)
        done.set()
    assert len(asked) == 1


def test_a_mirrors_password_is_never_shown(toy, monkeypatch, capsys, dead_url):
    monkeypatch.setenv("BIAS_BENCH_MIRROR", dead_url.replace("//", "//me:secret@"))
    with pytest.raises(DataUnavailable) as caught:
        Data().file("toy", MEMBER)
    assert "secret" not in str(caught.value) + capsys.readouterr().err


def test_a_local_folder_is_used_and_checked(toy, monkeypatch, tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / MEMBER).write_bytes(CONTENT)
    monkeypatch.setenv("BIAS_BENCH_DATA", str(tmp_path))
    assert Data().file("toy", MEMBER) == tmp_path / MEMBER
    (tmp_path / MEMBER).write_bytes(b"edited")
    with pytest.raises(InputError, match="not the pinned"):
        Data().file("toy", MEMBER)


def test_pull_reports_every_source_that_is_out_of_reach(cli):
    status, _, err = cli("data", "pull")
    assert status == 1
    assert all(f"{name}: cannot download" in err for name in ("seat", "crows", "kaneko"))
