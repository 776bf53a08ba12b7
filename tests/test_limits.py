"""What is too large is refused at once, and containers are obeyed."""

import re
import subprocess
import sys

import pytest

from baselines.common._resolution import BUILT_IN, find_algorithm, resolve
from baselines.common.settings.fields import LIMITS, field_names
from tests.support.mpi import environment


@pytest.mark.parametrize("alg", BUILT_IN)
def test_each_limit_holds_in_every_algorithm(alg):
    config_class = find_algorithm(alg).Config
    for name in LIMITS.keys() & {*field_names(config_class), "num_layers", "num_hidden"}:
        needed = {"aup": {"noop": 0}, "aup_q": {"encoder_path": "encoder"}, "dist_match": {"num_val_envs": 1}}
        with pytest.raises(ValueError, match=f"{name} is {LIMITS[name] + 1:,}, and its limit is {LIMITS[name]:,}"):
            resolve(config_class, "mlp", None, needed.get(alg, {}) | {name: LIMITS[name] + 1})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run --num_env=100000", "num_env is 100,000"),
        ("run --num_layers=1e6", "num_layers is 1,000,000"),
        ("run --alg=sac --batch_size=1e10", "batch_size is 10,000,000,000"),
        (
            "sweep --out=sweep --grid " + " ".join(f"{name}=0,1,2,3,4,5,6,7,8,9" for name in "abcdef"),
            "runs is 1,000,000",
        ),
        (
            "run --alg=deepq --env=PongNoFrameskip-v4 --buffer_size=1e6 --convs=[(1,8,8)]",
            r"7.1 GB, and ulimit -v leaves",
        ),
        ("run --env=CartPole-v1 --nsteps=1e8", "a batch of .* steps takes"),
    ],
)
def test_under_a_cap_on_memory_and_time_the_command_names_the_setting(tmp_path, words, cause):
    capped = [
        "bash",
        "-c",
        'ulimit -v 8000000 -t 30; exec "$@"',
        "-",
        sys.executable,
        "-m",
        *f"baselines.{words}".split(),
    ]
    finished = subprocess.run(capped, cwd=tmp_path, env=environment(), text=True, capture_output=True)
    assert finished.returncode == 2 and re.fullmatch(f"error: .*{cause}.*\n", finished.stderr), finished.stderr
    assert not list(tmp_path.iterdir())


def test_an_update_that_outgrows_the_memory_ends_in_one_message(tmp_path):
    words = "--alg=tqc --env=Pendulum-v1 --num_quantiles=1024 --batch_size=256 --learning_starts=5 --max_iters=1"
    command = ["bash", "-c", f'ulimit -v 5242880; exec "$0" -m baselines.run {words}', sys.executable]
    finished = subprocess.run(command, cwd=tmp_path, env=environment(), text=True, capture_output=True)
    assert finished.returncode == 1 and finished.stderr.count("error: Out of memory") == 1, finished.stderr
    assert "Traceback" not in finished.stderr
