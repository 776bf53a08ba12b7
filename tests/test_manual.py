"""The commands and programs of the tutorial and the guides run, and the reference is that of the present code."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from baselines import logger
from baselines.common import models as _registry
from docs._tools import reference
from tests.support import mpi
from tests.support.jobs import run_jobs_in_this_process

DOCS = mpi.ROOT / "docs"
# These install the library, or need a SLURM, under which tests/slurm runs the same script.
NOT_RUN = ("pip", "python3", "source", "sbatch")
# The last of a repeated flag wins. Before a "--" go the command's own, and after it those of its runs.
SMALL_RUN = ["--num_timesteps=2048", "--xla=False"]
SMALL = {"tune": ["--trials=1", "--finalists=1", "--seeds=1"], "sweep": []}


def run_command(line, small):
    words = shlex.split(re.sub(r"--seeds( \d+)+", "--seeds 0", line), comments=True)
    if not words or words[0] in NOT_RUN:
        return
    module, *flags = words[words.index("-m") + 1 :]
    name = module.removeprefix("baselines.")
    if small and name in ("run", *SMALL):
        own = flags.index("--") if name in SMALL else 0
        flags = [*flags[:own], *SMALL.get(name, []), *flags[own:], *SMALL_RUN]
    if words[0] == "mpirun":
        finished = mpi.launch(int(words[2]), "-m", module, *flags, cwd=Path.cwd())
        assert finished.returncode == 0, finished.stderr
    else:
        importlib.import_module(module).main(flags)


def follow(page, small=True):
    """Do what the page says, in order, and return the names that its programs have made."""
    names = {"__name__": __name__}
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.M):
        if re.search(r"^ *\.\.\.$|^#SBATCH", code, re.MULTILINE):  # an outline, or a part of a job script
            continue
        if language == "python":
            exec(re.sub(r'(total_timesteps(=|": ))[\d_]+', r"\g<1>2048", code) if small else code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_command(line, small)
    return names


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_registry, "_builders", dict(_registry._builders))  # a page registers a network
    run_jobs_in_this_process(monkeypatch)


# The files that each page leaves, and a name that its last program sets.
RESULTS = {
    "tutorial.md": ("curves.png cartpole.mp4 small.ckpt runs/cartpole/0/curves.png", "score"),
    "guides/choosing.md": ("trial.png", None),
    "guides/not_learning.md": ("values.png", None),
    "guides/callbacks.md": ("runs/*Battery*/checkpoints/best", None),
    "guides/clusters.md": ("runs/hopper/1.0.monitor.csv", None),
    "guides/demonstrations.md": ("rule.npz runs/deepq-*/progress.csv", "clone"),
    "guides/logs_and_limits.md": ("log.csv runs/offline/checkpoints/latest reactor.onnx", "watts"),
    "guides/games.md": ("four.mp4 spread.agent_0.onnx", "column"),
    "guides/tuning.md": ("study/best/scores.json table.md table.tex figure.pdf", None),
    "guides/deploying.md": ("policy.onnx policy/saved_model.pb", "action"),
    "guides/changing.md": ("runs/*extra_loss*/progress.csv runs/*vanilla_gradient*/progress.csv", "model"),
    "guides/tensor_environments.md": ("runs/ppo2-*/progress.csv", "model"),
}


@pytest.mark.parametrize("page", RESULTS)
def test_a_page_runs_at_a_small_budget_and_leaves_what_it_says(page, capsys):
    (files, variable), names = RESULTS[page], follow(page)
    assert [pattern for pattern in files.split() if not list(Path().glob(pattern))] == []
    assert variable is None or variable in names
    assert ("Warning: " in "".join(capsys.readouterr())) == (
        "not_learning" in page or "limits" in page
    )  # in 2048 steps


def test_a_class_becomes_a_fine_tuned_agent(capsys):
    names = follow("guides/own_environment.md", small=False)
    printed = "".join(capsys.readouterr())
    assert "Nothing is wrong" in printed and "Warning" not in printed
    first, week = (logger.read_csv(f"runs/{name}/progress.csv") for name in ("battery", "week"))
    assert first["eprewmean"].iloc[-1] > 100  # random play loses about 40, and a rule of two prices gains 180
    assert week["eplenmean"].iloc[-1] == 168 and week["eprewmean"].dropna().iloc[0] > 300 and "traded" in first
    assert names["env"].action_space.contains(names["kilowatts"])


def test_the_reference_is_that_of_the_present_code():
    stale = {path.name for path, text in reference.pages().items() if path.read_text() != text}
    assert not stale, "Run make docs."
