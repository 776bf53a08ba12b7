"""The commands of the page "Your own environment" do what it says."""

import importlib
import re
import shlex

from baselines import logger
from tests.support.mpi import ROOT


def test_the_page_takes_a_class_to_a_fine_tuned_agent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, printed = (ROOT / "docs/own_environment.md").read_text(), []
    for command in re.findall(r"```sh\n(.*)\n```", page):
        _, _, module, *flags = shlex.split(command)
        importlib.import_module(module).main(flags)
        printed.append(capsys.readouterr())
    checked, trained, evaluated, tuned = (each.out + each.err for each in printed)
    assert "Advice: " in checked and "--preset=general" in checked.splitlines()[-1]
    assert "Warning" not in trained + tuned and "traded" in evaluated

    first, week = (logger.read_csv(f"runs/{name}/progress.csv") for name in ("battery", "week"))
    assert first["eprewmean"].iloc[-1] > 100  # random play loses about 40, and a rule of two prices gains 180
    assert week["eplenmean"].iloc[-1] == 168 and week["eprewmean"].iloc[0] > 300

    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)
    assert names["env"].action_space.contains(names["kilowatts"])
