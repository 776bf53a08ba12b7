"""What a person sees: on a real terminal, under a real launcher, and in a real kernel."""

import contextlib
import os
import pty
import re
import subprocess

import nbclient
import nbformat
import pytest

from baselines import load, logger
from baselines.common._resolution import BUILT_IN, OTHER_SPELLINGS, find_algorithm, resolve
from baselines.common.errors import UsageError
from baselines.common.settings.fields import field_names
from tests.support import mpi
from tests.support.algorithms import UNCOMPILED, each_algorithm, some
from tests.support.probes import Drift

RUN = ["-m", "baselines.run", "--alg=random", "--env=CartPole-v1", "--num_timesteps=3000", "--log_interval=1"]


def on_a_terminal(command, folder):
    reader, terminal = pty.openpty()
    chunks = []
    pipes = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(command, cwd=folder, env=mpi.environment(), **pipes) as job, open(reader, "rb", 0) as screen:  # noqa: PTH123
        os.close(terminal)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while chunk := screen.read(65536):
                chunks.append(chunk)
    assert job.returncode == 0, chunks
    return b"".join(chunks).decode()


@pytest.mark.parametrize("ranks", [0, pytest.param(2, marks=pytest.mark.mpi)])
def test_a_terminal_gets_one_live_line_and_a_pipe_gets_tables(tmp_path, ranks):
    command = mpi.command(ranks, *RUN, "--log_path=my run", "--callbacks=slow:nap", "--block_steps=1000")
    command += ["--verbose=1"] if ranks else []
    (tmp_path / "slow.py").write_text("import time\nnap = lambda run: time.sleep(0.3)")
    seen = on_a_terminal(command, tmp_path)
    assert seen.count("Starting ...") == 1 and seen.count("\n") < 20 and "| env_steps" not in seen
    assert re.search(r"\r *\d+% \|.*\| [\d,]+ steps, score [\d.]+, [\d,]+/s, \d\d:\d\d left", seen)
    *_, score, checkpoint, following = seen.strip().split("\n")
    assert f"Score: {logger.read_csv(tmp_path / 'my run/progress.csv')['eprewmean'].iloc[-1]:.5g}" in score
    assert (checkpoint.strip(), following) == (
        f"Checkpoint: {tmp_path}/my run/checkpoints/latest",
        f"Next: python -m baselines.evaluate '{tmp_path}/my run'",
    )
    assert re.search(rf"\| env_steps +\| {3000 * max(1, ranks)} ", (tmp_path / "my run/log.txt").read_text())

    piped = mpi.launch(ranks, *RUN, "--log_path=piped", cwd=tmp_path).stdout
    assert piped == (tmp_path / "piped/log.txt").read_text()


@each_algorithm(among=some("trpo_mpi", "deepq", among=UNCOMPILED))
def test_a_quiet_run_prints_nothing_and_keeps_its_history(algorithm, capsys):
    with algorithm.briefly(algorithm.factory(Drift), verbose=0, xla=False, log_interval=1) as model:
        assert capsys.readouterr() == ("", "")
        assert len(model.history) == 3 and model.history["env_steps"].is_monotonic_increasing


def test_a_history_spans_a_resume_and_is_never_another_runs(tmp_path, capsys):
    def fit(**settings):
        return UNCOMPILED["ppo2"].briefly(Drift, log_path=tmp_path / "run", log_interval=1, verbose=0, **settings)

    first = fit(max_iters=2)
    assert [len(fit(max_iters=5, resume=True).history) for _ in range(2)] == [5, 5]
    with pytest.raises(UsageError, match="has changed since"):
        first.history  # noqa: B018
    with pytest.raises(UsageError, match="loaded or copied model"):
        load(tmp_path / "run").history  # noqa: B018
    assert "| env_steps" in (tmp_path / "run/log.txt").read_text() and "env_steps" not in capsys.readouterr().out


def test_the_example_notebook_runs_on_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # importing EnvPool sets it, and the kernel would inherit that
    notebook = nbformat.read(mpi.ROOT / "examples/first_run.ipynb", 4)
    mistakes = ['from baselines import run\nrun.main(["--lrr=1"])', 'ppo2.fit("mlp", "CartPole-v1", gamma=2)', "1 + 1"]
    notebook.cells += map(nbformat.v4.new_code_cell, mistakes)
    nbclient.NotebookClient(notebook, allow_errors=True).execute(cwd=str(tmp_path))
    *cells, flag, setting, alive = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    outputs = [output for cell in cells for output in cell]
    assert [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"] == []
    printed = "".join(output.get("text", "") for output in outputs)
    assert " steps, score " in printed and "| env_steps" not in printed
    shown = [output.data for output in outputs if "data" in output]
    assert sum("image/png" in each for each in shown) == 1
    assert [each["text/html"][:6] for each in shown if "text/html" in each] == ["<div>\n", "<video"]
    assert [each[0].ename for each in (flag, setting)] == ["UsageTypeError", "UsageError"]
    assert alive[0].data["text/plain"] == "2"


@pytest.mark.parametrize(
    ("alg", "name", "hint"),
    [
        ("ppo2", "batch_size", "nminibatches, which counts the minibatches"),
        ("ppo1", "batch_size", "optim_batchsize."),
        ("ppo2", "learning_rate", "lr."),
        ("ppo2", "gae_lambda", "lam."),
        ("ppo2", "net_arch", "num_hidden, a list of widths"),
        ("trpo_mpi", "n_steps", "timesteps_per_batch, which counts all environments"),
        ("sac", "tau", "polyak, which is 1 − tau"),
        ("sac", "n_steps", "n_step, the rewards"),
    ],
)
def test_another_librarys_spelling_gets_ours(alg, name, hint):
    with pytest.raises(TypeError, match=f"Unknown setting {name}. Here it is {hint}"):
        resolve(find_algorithm(alg).Config, None, "Pendulum-v1", {name: 1})


def test_every_hint_names_a_real_setting():
    real = {name for alg in BUILT_IN for name in field_names(find_algorithm(alg).Config)}
    assert {name for ours in OTHER_SPELLINGS.values() for name in ours} - real == {"num_hidden", "activation", "env"}
