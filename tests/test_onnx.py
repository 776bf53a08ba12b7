"""ONNX files are written here, and run by one process that can import neither TensorFlow nor baselines."""

import pickle

import numpy as np
import optree
import pytest
from gymnasium.spaces import Box, Discrete

from baselines import ippo, ppo2
from baselines.common.errors import RunError, UsageError
from baselines.common.exporting import export
from baselines.common.graph.tensorflow import tf
from baselines.common.spaces import Spaces
from baselines.export import main
from tests.support.filming import refusal, run_python
from tests.support.teams import Shifts
from tests.test_export import _CASES, built, questions

pytestmark = [pytest.mark.filterwarnings("ignore:.*length of a multi-dimensional"), pytest.mark.xdist_group("onnx")]
_READER = """
import pathlib, pickle, sys
sys.modules.update(dict.fromkeys(["baselines", "tensorflow", "tf2onnx", "onnx"]))
import onnxruntime

folder = pathlib.Path(sys.argv[1])
results = {}
for name, inputs in pickle.loads((folder / "calls").read_bytes()).items():
    policy = onnxruntime.InferenceSession(folder / name)
    results[name] = dict(zip([each.name for each in policy.get_outputs()], policy.run(None, inputs)))
(folder / "results").write_bytes(pickle.dumps(results))
"""


def test_every_algorithm_and_space_acts_as_predict_does(tmp_path):
    calls, expected = {}, {}
    for case in set(_CASES) - {"wrapped"}:
        random = np.random.default_rng(0)
        with built(case, random) as model:
            for signature, inputs, answer in questions(model, random):
                if signature == "serving_default" or (signature == "masked" and case in ("ppo2", "deepq", "lstm")):
                    name = f"{case}-{signature}.onnx"
                    export(model, tmp_path / name, action_masks=signature == "masked")
                    calls[name], expected[name] = optree.tree_map(lambda rows: rows[:7], (inputs, answer))
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    finished = run_python(_READER, tmp_path)
    assert (finished.returncode, finished.stderr) == (0, "")
    for name, results in pickle.loads((tmp_path / "results").read_bytes()).items():
        actions, state = expected[name]
        np.testing.assert_allclose(results.pop("action"), actions, atol=1e-4, strict=True, err_msg=name)
        if state is not None:
            np.testing.assert_allclose(results.pop("next_state"), state, atol=1e-4, err_msg=name)
        assert not results


@pytest.mark.parametrize("network", ["cnn", "impala_cnn", "cnn_lnlstm"])
def test_the_networks_for_pixels_pass_the_check(tmp_path, network):
    spaces = Spaces(Box(0, 255, (36, 36, 4), np.uint8), Box(-9, 9, (2,)))
    with ppo2.Model(spaces, ppo2.Config(network=network)) as model:
        assert export(model, tmp_path / "a.onnx")["a.onnx"].startswith("observation uint8[N, 36, 36, 4]")


def test_the_command_asks_for_masks_if_training_had_them_and_keeps_a_file(tmp_path, capsys):
    ppo2.fit("mlp", "Taxi-v4", total_timesteps=0, log_path=tmp_path / "run").close()
    main(words := [str(tmp_path / "run"), f"--out={tmp_path}/taxi.onnx"])
    assert "observation int64[N], action_mask bool[N, 6] -> action int64[N]" in capsys.readouterr().out
    assert "--overwrite" in refusal(main, capsys, *words)
    main([*words, "--overwrite", "--action_masks=False"])
    assert "observation int64[N] -> action" in capsys.readouterr().out


def test_a_team_gets_a_file_for_each_agent(tmp_path):
    with ippo.fit("mlp", Shifts, total_timesteps=0) as team:
        files = export(team, tmp_path / "team.onnx")
    assert sorted(files) == sorted(path.name for path in tmp_path.iterdir()) and len(files) == 3
    assert "action_mask" in files["team.stayer.onnx"] and "action_mask" not in files["team.joiner.onnx"]


def test_a_team_gets_a_saved_model_for_each_agent(tmp_path):
    with ippo.fit("mlp", Shifts, total_timesteps=0) as team:
        signatures = export(team, tmp_path / "team")
    assert {path.parent.name for path in tmp_path.glob("team/*/saved_model.pb")} == set(team.agents)
    assert {f"{agent}/serving_default" for agent in team.agents} < signatures.keys()


@pytest.mark.parametrize(
    ("network", "error", "message"),
    [
        (lambda x: x + 100 * tf.random.normal(tf.shape(x)), RunError, "action differs from predict's"),
        (lambda x: tf.math.digamma(x + 9), UsageError, "ONNX cannot hold this network"),
    ],
)
def test_a_file_that_would_act_otherwise_is_not_written(tmp_path, network, error, message):
    model = ppo2.Model(Spaces(Box(-1, 1, (3,)), Discrete(5)), ppo2.Config(network=network))
    with model, pytest.raises(error, match=message):
        export(model, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
