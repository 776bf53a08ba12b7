"""Any input to a reader of ours gives a result or one message. FUZZ_EXAMPLES=5000 makes the search long."""

import contextlib
import io
import json
import os
import shutil
import struct
import tracemalloc
import zipfile

import joblib
import numpy as np
import optree
import pytest
from gymnasium.spaces import Box
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import baselines
from baselines import ppo2
from baselines._commands import train
from baselines.common._checkpoints import read_checkpoint, read_weights, write_checkpoint
from baselines.common._original_checkpoints import read_npz
from baselines.common._resolution import BUILT_IN, find_algorithm, resolve
from baselines.common._runs import Run, group_runs
from baselines.common.errors import RunError, UsageError
from baselines.common.settings import split_flags, typed_settings
from baselines.common.settings.fields import field_names
from baselines.common.settings.formulas import Formula, parse_value
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Drift

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "100"))
SMALL = {"num_hidden": 2, "num_layers": 1, "normalize_observations": True}


def fuzz(share=1.0):
    return settings(
        max_examples=int(share * EXAMPLES),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def explained():
    return contextlib.suppress(UsageError, RunError)


plain = st.none() | st.booleans() | st.sampled_from([0, -1, 3, 10**30]) | st.floats() | st.text(max_size=4)
values = st.recursive(
    plain,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
WORDS = "f 0 1 -1 0.5 1e999 9**9**9 nan None True ( ) [ ] { } , : + - * / ** % < if else lambda min log x.y ' \0 ~ é"
words = st.sampled_from(WORDS.split())
formulas = st.lists(words, max_size=8).map(" ".join) | st.text(max_size=6)


@st.composite
def damaged(draw, content):
    """Some bytes replaced, cut out or put in."""
    for _ in range(draw(st.integers(1, 3))):
        start, length = draw(st.integers(0, len(content))), draw(st.sampled_from([0, 1, 1, 4, 10**6]))
        content = content[:start] + draw(st.binary(min_size=min(length, 1), max_size=4)) + content[start + length :]
    return content


@st.composite
def changed(draw, tree):
    """One entry, at any depth, gone or replaced."""
    path = draw(
        st.sampled_from(
            optree.tree_paths(tree, is_leaf=lambda each: each in ([], {}) if isinstance(each, list | dict) else True)
        )
    )
    entry = tree = optree.tree_map(lambda leaf: leaf, tree)
    *above, last = path[: draw(st.integers(1, len(path)))]
    for key in above:
        entry = entry[key]
    if draw(st.booleans()):
        del entry[last]
    else:
        entry[last] = draw(values)
    return tree


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    UNCOMPILED["ppo2"].briefly(lambda: Drift(Box(-1, 1, (1,))), log_path=folder / "run", max_iters=1, **SMALL)
    shutil.copytree(folder / "run", folder / "recorded")
    joblib.dump({"ppo2_model/pi/w:0": np.ones((2, 2), "f"), "ob_rms/count:0": np.float64(3)}, folder / "original")
    np.savez_compressed(folder / "arrays.npz", obs=np.array([[{"a": np.ones(2)}], []], object), acs=np.ones(3))
    return folder


@pytest.mark.parametrize(
    ("name", "read"), [("run/checkpoints/latest", read_weights), ("original", read_weights), ("arrays.npz", read_npz)]
)
@fuzz(3)
@given(data=st.data())
def test_damaged_bytes(folder, name, read, data):
    (folder / "damaged").write_bytes(data.draw(damaged((folder / name).read_bytes())))
    with explained():
        read(folder / "damaged")


@fuzz(3)
@given(data=st.data())
def test_damaged_members_behind_good_checksums(folder, data):
    with zipfile.ZipFile(folder / "arrays.npz") as whole, zipfile.ZipFile(folder / "damaged", "w") as archive:
        name = data.draw(st.sampled_from(whole.namelist()))
        archive.writestr(name, data.draw(damaged(whole.read(name))))
    with explained():
        read_npz(folder / "damaged")


@pytest.mark.parametrize("use", ["load", "load_path", "resume"])
@fuzz(0.4)
@given(data=st.data())
def test_a_manifest_with_any_entry_changed(folder, use, data):
    shutil.rmtree(folder / "changed", ignore_errors=True)
    write_checkpoint(folder / "changed/checkpoints/latest", data.draw(changed(read_checkpoint(folder / "run"))))
    start = (
        {"load_path": folder / "changed"} if use == "load_path" else {"log_path": folder / "changed", "resume": True}
    )
    with explained():
        if use == "load":
            model = baselines.load(folder / "changed")
        else:
            model = UNCOMPILED["ppo2"].briefly(lambda: Drift(Box(-1, 1, (1,))), total_timesteps=0, **SMALL | start)
        with model:
            assert model.predict(np.zeros(model.spaces.observation.shape))[0].size == 1


@fuzz(3)
@given(data=st.data())
def test_a_config_with_any_entry_changed(folder, data):
    record = json.loads((folder / "run/config.json").read_text()) | {"env": "CartPole-v1"}
    (folder / "recorded/config.json").write_text(json.dumps(data.draw(changed(record))))
    with explained():
        run = Run(folder / "recorded")
        assert len(group_runs([run], ())) == 1 and len(run.monitor) <= 2 and isinstance(run.keywords | run.labels, set)
    with explained():
        recorded = train._read_run(str(folder / "recorded"), 1, {})[0]
        settings = train._repeating(recorded, [], recorded.alg, ppo2.Config, {})
        resolve(ppo2.Config, settings.pop("network", None), recorded.env, settings)


@fuzz(10)
@given(st.sampled_from(BUILT_IN), st.data())
def test_any_flags(alg, data):
    config_class = find_algorithm(alg).Config
    names = st.sampled_from([*field_names(config_class), "num_hidden", "activation", "env_kwargs.x", ""])
    flags = data.draw(st.lists(st.tuples(names, formulas | values.map(repr)), min_size=1, max_size=2))
    with explained():
        given = typed_settings(split_flags([f"--{name}={text}" for name, text in flags]), config_class)
        resolve(config_class, given.pop("network", None), "CartPole-v1", given)


@pytest.mark.parametrize("path", ["~ \0", "runs/\0"])
def test_a_null_in_a_path_is_named(path):
    with pytest.raises(UsageError, match="null character"):
        typed_settings(split_flags([f"--log_path={path}"]), find_algorithm("ppo2").Config)


@fuzz(10)
@given(formulas)
def test_any_formula(text):
    parse_value(text)
    with explained():
        assert np.isfinite(Formula(f"lambda f: {text}")(0.5))


@pytest.mark.parametrize("lie", ["manifest.json", "model/w.npy", "the array's header"])
def test_a_member_that_lies_about_its_size_costs_no_memory(tmp_path, lie):
    name = "manifest.json" if lie == "manifest.json" else "model/w.npy"
    header, manifest = io.BytesIO(), {"format": "baselines", "version": 1, "w": {"__array__": "model/w.npy"}}
    np.save(header, np.zeros(9))
    contents = {"manifest.json": json.dumps(manifest).encode(), "model/w.npy": header.getvalue()}
    if lie != name:
        contents[name] = b"\x93NUMPY\x02\x00" + struct.pack("<I", 4_000_000_000) + b" " * 10_000
    with zipfile.ZipFile(tmp_path / "whole", "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in contents.items():
            archive.writestr(member, content + b" " * (50_000_000 if member == name else 0))
    true_size, size = (struct.pack("<I", len(contents[name]) + more) for more in (50_000_000, 0))
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/latest").write_bytes((tmp_path / "whole").read_bytes().replace(true_size, size))
    (tmp_path / "config.json").write_text(json.dumps({"alg": "ppo2", "env": "", "settings": {}}))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="latest is not a baselines checkpoint, or is damaged"):
            read_checkpoint(tmp_path)
        assert Run(tmp_path).finished is False and tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_pickle_that_unfolds_without_end_is_refused(tmp_path):
    nest, array = [0], np.empty(1, object)
    for _ in range(40):
        nest = [nest, nest]
    array[0] = nest
    np.savez(tmp_path / "nest.npz", obs=array)
    with pytest.raises(UsageError, match="refers to its own parts"):
        read_npz(tmp_path / "nest.npz")


def test_json_nested_without_end_is_named_by_each_reader(tmp_path):
    deep = "[" * 100_000 + "]" * 100_000
    for name in ("config.json", "progress.json"):
        (tmp_path / name).write_text(deep + "\n")
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("manifest.json", deep)
    for name, read in [
        ("config.json", lambda: Run(tmp_path).record),
        ("config.json", lambda: train._read_run(str(tmp_path), 1, {})),
        ("progress.json", lambda: Run(tmp_path).progress),
        ("model", lambda: baselines.load(tmp_path / "model")),
    ]:
        with pytest.raises(ValueError, match=str(tmp_path / name)):
            read()
