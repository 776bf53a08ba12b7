import io
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from baselines.common._checkpoints import read_checkpoint, write_checkpoint
from baselines.common.errors import UsageError


def test_round_trip_through_a_run_directory(tmp_path):
    array = np.arange(6, dtype=np.uint8).reshape(2, 3).T
    content = {"model": {"pi/w": array, "steps": np.float32(3)}, "plain": [2**100, None, "é", float("inf")]}
    write_checkpoint(tmp_path / "checkpoints" / "latest", content)
    loaded = read_checkpoint(tmp_path)
    assert_equal(loaded["model"], content["model"])
    assert loaded["plain"] == content["plain"]
    assert_array_equal(loaded["model"]["pi/w"], array, strict=True)


def test_arrays_whose_paths_spell_the_same_stay_apart(tmp_path):
    content = {"a/b": np.zeros(1), "a": {"b": np.ones(1)}}
    write_checkpoint(tmp_path / "file", {"model": content})
    assert_equal(read_checkpoint(tmp_path / "file")["model"], content)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_checkpoint(tmp_path / "file", {"a": 1})
    with pytest.raises(ValueError, match="allow_pickle"):
        write_checkpoint(tmp_path / "file", {"a": np.array([None])})
    assert read_checkpoint(tmp_path / "file")["a"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_damage_is_reported_or_harmless(tmp_path):
    path, array = tmp_path / "file", np.arange(3000.0)
    write_checkpoint(path, {"a": array})
    whole = path.read_bytes()
    for position in [*range(400), *range(len(whole) - 200, len(whole))]:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            loaded = read_checkpoint(path)
        except UsageError as error:
            assert str(path) in str(error)
        else:
            assert_array_equal(loaded["a"], array)


@pytest.mark.parametrize(
    ("entries", "message"),
    [({"version": 99}, "Upgrade"), ({"format": "other"}, "not a baselines"), ({"a": {"__array__": "a.npy"}}, "plain")],
)
def test_newer_foreign_and_pickled_content_is_refused(tmp_path, entries, message):
    pickled = io.BytesIO()
    np.save(pickled, np.array([None]))
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "baselines", "version": 1} | entries))
        archive.writestr("a.npy", pickled.getvalue())
    with pytest.raises(UsageError, match=message):
        read_checkpoint(tmp_path / "file")


def test_sizes_are_checked_before_anything_is_allocated(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "liar", "w") as file:
        file.writestr("manifest.json", json.dumps({"format": "baselines", "version": 1, "a": {"__array__": "a.npy"}}))
        with file.open("a.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    with pytest.raises(UsageError, match=r"shape \(1099511627776,\)"):
        read_checkpoint(tmp_path / "liar")

    write_checkpoint(tmp_path / "large", {"a": np.zeros(1000)})
    monkeypatch.setattr("baselines.common._checkpoints.MAX_BYTES", 5000)
    with pytest.raises(UsageError, match="The limit is 5,000"):
        read_checkpoint(tmp_path / "large")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match="absent: No such file"):
        read_checkpoint(tmp_path / "absent")
