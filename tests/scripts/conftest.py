import pytest

from scripts.benchmark import layouts, machine


@pytest.fixture(autouse=True)
def _no_kept_caches(monkeypatch, tmp_path_factory):
    """The benchmarks leave nothing in the developer's cache folder."""
    folder = tmp_path_factory.mktemp("kept")
    for module in (layouts, machine):
        monkeypatch.setattr(module, "kept_caches", lambda: folder)
