import importlib

import pytest

import hicem
from hicem._released import provenance
from hicem.provenance import code_fingerprint


@pytest.fixture
def fingerprint_of(tmp_path, monkeypatch):
    "Write synthetic modules into the package's search path, and fingerprint the first."
    monkeypatch.setattr(hicem, "__path__", [*hicem.__path__, str(tmp_path)])

    def compute(*, follow_imports=True, **sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        provenance._read_module.cache_clear()
        return code_fingerprint(f"hicem.{next(iter(sources))}", follow_imports=follow_imports)

    yield compute
    provenance._read_module.cache_clear()


@pytest.mark.parametrize(
    "statement",
    [
        "from .middle import rate",
        "from hicem.middle import rate",
        "def late():\n    from .middle import rate",
        "import hicem.middle",
        "from . import middle",
    ],
)
def test_a_change_two_imports_away_changes_the_fingerprint(fingerprint_of, statement):
    sources = {"top": statement, "middle": "from .bottom import rate"}
    assert fingerprint_of(**sources, bottom="rate = 1") != fingerprint_of(**sources, bottom="rate = 2")


def test_imports_can_be_left_out(fingerprint_of):
    same = {"top": "from .bottom import rate", "follow_imports": False}
    assert fingerprint_of(**same, bottom="rate = 1") == fingerprint_of(**same, bottom="rate = 2")


def test_a_missing_module_is_named():
    with pytest.raises(ValueError, match=r"no module 'hicem\.absent'"):
        code_fingerprint("hicem.absent")
