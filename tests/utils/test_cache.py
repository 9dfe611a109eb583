import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from affectmap import AffectmapError, InputError
from affectmap.utils.cache import get_cache_path, read_entry, write_entry

LIMIT = 20_000


@pytest.fixture(autouse=True)
def _small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path))
    monkeypatch.setenv("AFFECTMAP_CACHE_GB", str(LIMIT / 1e9))


def test_write_entry_evicts_least_recently_used_features_but_no_graph():
    graph, frequent_entry = get_cache_path("encoders"), get_cache_path("features", "frequent_entry")
    write_entry(graph, bytes(2 * LIMIT))
    write_entry(frequent_entry, bytes(1000))
    for number in range(60):
        write_entry(path := get_cache_path("features", number), bytes(1000))
        os.utime(path, (number, number))
        assert read_entry(frequent_entry)
    assert read_entry(graph)
    assert read_entry(get_cache_path("features", 59))
    assert not read_entry(get_cache_path("features", 0))
    assert sum(path.stat().st_size for path in frequent_entry.parent.iterdir()) <= LIMIT


def test_write_entry_tolerates_concurrent_eviction(tmp_path):
    def write(number):
        write_entry(path := get_cache_path("features", number), content := os.urandom(1000))
        return read_entry(path) in (content, None)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write, range(200)))
    assert sum(path.stat().st_size for path in (tmp_path / "features").iterdir()) <= LIMIT


def test_read_entry_returns_none_if_damaged():
    write_entry(path := get_cache_path("features"), b"content")
    path.write_bytes(path.read_bytes()[:-1])
    assert read_entry(path) is None


def test_write_entry_names_the_remedy_for_an_unwritable_cache(tmp_path):
    (tmp_path / "features").touch()
    assert read_entry(get_cache_path("features")) is None
    with pytest.raises(AffectmapError, match="Set AFFECTMAP_CACHE "):
        write_entry(get_cache_path("features"), b"content")


def test_write_entry_rejects_a_non_numeric_limit(monkeypatch):
    monkeypatch.setenv("AFFECTMAP_CACHE_GB", "5 GB")
    with pytest.raises(InputError, match="AFFECTMAP_CACHE_GB"):
        write_entry(get_cache_path("features"), b"content")
