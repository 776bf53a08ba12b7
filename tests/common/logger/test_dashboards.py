"""TensorBoard and Weights & Biases, read back as their own programs would."""

import io
import json
import os
import signal
from contextlib import closing, suppress

import numpy as np
import pytest
from PIL import Image

from baselines import ppo2
from baselines.common._signals import Interrupted
from baselines.common.errors import UsageError
from baselines.common.logger import make_logger, read_csv
from baselines.common.settings.config import LogSettings

PICTURE = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "OPENAI_LOG"))]:
        monkeypatch.delenv(name)
    variables = {"MODE": "offline", "ERROR_REPORTING": "false", "X_DISABLE_STATS": "true", "X_DISABLE_META": "true"}
    for name, value in (variables | dict.fromkeys(["CACHE_DIR", "CONFIG_DIR", "DATA_DIR"], str(tmp_path))).items():
        monkeypatch.setenv(f"WANDB_{name}", value)


def test_tensorboard_shows_a_runs_scalars_graph_and_settings(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setenv("OPENAI_LOG_FORMAT", "csv,tensorboard")
    settings = {"num_env": 2, "nsteps": 32, "max_iters": 3, "log_interval": 1, "xla": False, "seed": 7}
    ppo2.fit("mlp", "CartPole-v1", log_path=tmp_path, **settings).close()
    events = EventAccumulator(str(tmp_path / "tb")).Reload()
    losses = events.Scalars("loss/value_loss")
    assert [event.step for event in losses] == [64, 128, 192]
    assert [event.value for event in losses] == pytest.approx(read_csv(tmp_path / "progress.csv")["loss/value_loss"])
    assert {"MatMul", "TanhGrad"} <= {node.op for node in events.Graph().node}  # the network, and its update
    assert b"seed: 7" in events.Tensors("config")[0].tensor_proto.string_val[0]


def test_tensorboard_forgets_what_a_resume_rewinds(tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    for append, steps in ((False, [10, 20, 30]), (True, [25])):
        with closing(make_logger(tmp_path, ["tensorboard"], rank=0, append=append)) as logger:
            if append:
                logger.rewind(10)
            for env_steps in steps:
                logger.logkvs({"env_steps": env_steps, "value": 1})
                logger.dumpkvs()
            logger.log_image("view", PICTURE)
    events = EventAccumulator(str(tmp_path / "tb"), tensor_size_guidance={"scalars": 0, "images": 0}).Reload()
    assert [event.step for event in events.Tensors("value")] == [10, 25]
    (image,) = events.Tensors("view")
    assert image.step == 25
    np.testing.assert_array_equal(Image.open(io.BytesIO(image.tensor_proto.string_val[2])), PICTURE)


def wandb_records(path):
    """The client's file is a LevelDB log: blocks of 32 KiB, in which a record may be cut into fragments."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (left := -position % 32768) < 7:
            position += left
        size, kind = int.from_bytes(content[position + 4 : position + 6], "little"), content[position + 6]
        pending += content[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):  # whole, or the last fragment
            yield Record.FromString(pending)
            pending = b""


def entries(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_everything_and_a_resumed_run_keeps_its_id(tmp_path):
    import wandb

    settings = LogSettings(wandb_project="lab", wandb_group="rates", wandb_name="first", wandb_tags=("a", "b"))
    try:
        for append, env_steps in ((False, 10), (True, 20), (False, 30)):
            with closing(settings.open_logger(str(tmp_path / "run"), 0, append)) as logger:
                logger.log_config({"lr": 0.5})
                logger.logkvs({"env_steps": env_steps, "loss": np.float32(0.25)})
                logger.dumpkvs()
                logger.log_image("view", PICTURE)
    finally:
        wandb.teardown()

    ids = {}
    for path in (tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb"):
        records = list(wandb_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        assert (run.project, run.run_group, run.display_name, list(run.tags)) == ("lab", "rates", "first", ["a", "b"])
        assert {"lr": 0.5} in [entries(record.config.update) for record in records]
        assert ("*", "env_steps") in [(record.metric.glob_name, record.metric.step_metric) for record in records]
        row, image = (entries(record.history.item) for record in records if record.HasField("history"))
        assert (row["loss"], image["env_steps"]) == (0.25, row["env_steps"])
        np.testing.assert_array_equal(Image.open(next(path.parent.glob("files/media/images/view*"))), PICTURE)
        ids[row["env_steps"]] = run.run_id
    assert ids[10] == ids[20] != ids[30]


def test_wandb_takes_a_given_id_and_hears_of_preemption_but_of_no_secret(tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_RUN_ID", "mine")
    monkeypatch.delenv("WANDB_X_DISABLE_META")
    monkeypatch.setattr("sys.argv", ["run", "--env_kwargs.api_key=hunter2"])
    try:
        with suppress(Interrupted), closing(make_logger(tmp_path, ["wandb"], rank=0)) as logger:
            assert logger.output_formats[0]._run.settings.finish_timeout == 60
            raise Interrupted(signal.SIGUSR1)
    finally:
        wandb.teardown()
    records = list(wandb_records(next(tmp_path.glob("wandb/offline-run-*/*.wandb"))))
    assert {record.run.run_id for record in records if record.HasField("run")} == {"mine"}
    assert any(record.HasField("preempting") for record in records)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_formats_are_added_on_rank_zero_and_only_when_asked():
    assert LogSettings().checked_formats("run", 0) == ["stdout", "log", "csv"]
    settings = LogSettings(log_formats=("tensorboard",), wandb_project="lab")
    assert settings.checked_formats("run", 0) == ["stdout", "log", "csv", "tensorboard", "wandb"]
    assert settings.checked_formats("run", 1) == ["log"]


@pytest.mark.parametrize(
    ("settings", "directory", "cause"),
    [
        ({"log_formats": ("tensorbord",)}, "run", "Did you mean tensorboard"),
        ({"log_formats": ("json",)}, None, "Give log_path"),
        ({"wandb_group": "rates"}, "run", "Give wandb_project"),
    ],
)
def test_settings_that_would_log_nothing_are_refused(settings, directory, cause):
    with pytest.raises(UsageError, match=cause):
        LogSettings(**settings).checked_formats(directory, 0)
