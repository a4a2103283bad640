import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from hicem.support import storage
from hicem.support.storage import UnreadableFile, fingerprint, load_arrays, load_json, save_arrays, save_json

SYNTHETIC_ARRAYS = {"weights": np.arange(6, dtype=np.float32).reshape(2, 3), "kept": np.array([True, False])}


@pytest.fixture
def stored(tmp_path):
    save_arrays(tmp_path / "stage.safetensors", "stage", SYNTHETIC_ARRAYS, {"seed": 3})
    return tmp_path / "stage.safetensors"


def test_arrays_of_any_layout_come_back_unchanged(tmp_path):
    grid = np.arange(12.0).reshape(3, 4)
    arrays = {
        "transposed": grid.T,
        "strided": grid[::2, ::-1],
        "scalar": np.array(7),
        "gap": np.float16([np.nan]),
    }
    save_arrays(tmp_path / "new folder" / "é.safetensors", "stage", arrays, {"name": "größe"})
    loaded, header = load_arrays(tmp_path / "new folder" / "é.safetensors", "stage")
    assert header == {"name": "größe"}
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_a_file_cut_short_anywhere_is_refused(stored):
    for length in reversed(range(stored.stat().st_size)):
        os.truncate(stored, length)
        with pytest.raises(UnreadableFile, match=r"stage\.safetensors is damaged"):
            load_arrays(stored, "stage")


def test_a_flipped_bit_never_changes_what_is_read(stored):
    whole = stored.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        stored.write_bytes(damaged)
        with suppress(UnreadableFile):
            np.testing.assert_equal(load_arrays(stored, "stage"), (SYNTHETIC_ARRAYS, {"seed": 3}))


def test_a_file_from_another_library_is_refused(tmp_path):
    import torch
    from safetensors.torch import save_file

    torch.save({"weights": torch.ones(3)}, tmp_path / "pickle.pt")
    for dtype in (torch.float32, torch.bfloat16):  # NumPy has no bfloat16
        save_file({"weights": torch.ones(3, dtype=dtype)}, tmp_path / f"{dtype}.safetensors")
    for path in tmp_path.iterdir():
        with pytest.raises(UnreadableFile, match=path.name):
            load_arrays(path, "stage")


def test_a_file_of_another_kind_is_refused(stored):
    with pytest.raises(UnreadableFile, match="not a hicem features file"):
        load_arrays(stored, "features")


def test_older_arrays_are_read_and_newer_ones_refused(stored, tmp_path, monkeypatch):
    with monkeypatch.context() as next_release:
        next_release.setitem(storage.FORMAT_VERSIONS, "stage", storage.FORMAT_VERSIONS["stage"] + 1)
        assert load_arrays(stored, "stage")[1] == {"seed": 3}
        save_arrays(tmp_path / "newer", "stage", SYNTHETIC_ARRAYS)
    with pytest.raises(UnreadableFile, match="Upgrade hicem"):
        load_arrays(tmp_path / "newer", "stage")


@pytest.mark.parametrize(
    "content", [b"", b'{"format": "hicem-rec', b"\xff\x00\xfe", b"[1]", b"{}", b'{"format": "hicem-record"}']
)
def test_damaged_json_is_refused_by_name(tmp_path, content):
    (tmp_path / "record.json").write_bytes(content)
    with pytest.raises(UnreadableFile, match=r"record\.json"):
        load_json(tmp_path / "record.json", "record")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_again_by_a_windows_editor_is_read(tmp_path, encoding):
    path = tmp_path / "record.json"
    save_json(path, "record", {"seed": 3})
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert load_json(path, "record") == {"seed": 3}


@pytest.mark.parametrize("content", [{"auc": float("nan")}, {"version": "0.1.0"}, {"format": "png"}])
def test_content_that_could_not_be_read_back_is_not_written(tmp_path, content):
    save_json(tmp_path / "record.json", "record", {"seed": 3})
    with pytest.raises(ValueError, match=r"JSON compliant|reserved"):
        save_json(tmp_path / "record.json", "record", content)
    assert load_json(tmp_path / "record.json", "record") == {"seed": 3}


def test_a_process_that_dies_while_writing_leaves_the_old_file(stored):
    script = """
import os, pathlib, sys
from hicem.support.storage import atomic_path
with atomic_path(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script, stored]).returncode == 9
    assert load_arrays(stored, "stage")[1] == {"seed": 3}


def test_a_fingerprint_sees_every_difference_but_memory_layout():
    zeros, changed = np.zeros(5000, np.int32), np.zeros(5000, np.int32)
    changed[2500] = 1
    different = [
        (zeros,),
        (changed,),
        (zeros.view(np.float32),),
        ("ab", "c"),
        ("a", "bc"),
        (1,),
        ("1",),
        (True,),
    ]
    assert len({fingerprint(*parts) for parts in different}) == len(different)
    assert fingerprint(np.tri(3)) == fingerprint(np.asfortranarray(np.tri(3)))


@pytest.mark.parametrize("value", [{1, 2}, print, np.array(["a", None], dtype=object)], ids=type)
def test_what_has_no_stable_bytes_gets_no_fingerprint(value):
    with pytest.raises(TypeError, match="Cannot fingerprint"):
        fingerprint(value)
