"""The statistics, with SciPy's as their oracle, and the command on folders of chosen scores."""

import itertools
import json
import re
import shutil
import subprocess

import markdown_it
import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import stats

from baselines import compare, logger, sweep
from baselines.common._curves import estimate, interquartile_mean
from baselines.common._runs import find_runs, group_runs, incidental_settings
from baselines.compare import improvement_estimate, mean_over_tasks, p_value, probability_of_improvement, profile
from tests.support.filming import refusal
from tests.support.logs import LOGS, write_run


def drawn(seed, sizes):
    random = np.random.default_rng(seed)
    return [np.round(random.normal(task, 1, size), 1) for task, size in enumerate(sizes)]  # rounded, for ties


def improvement(*tasks, axis=-1):
    pairs = zip(tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :], strict=True)
    each = [stats.mannwhitneyu(x, y, axis=axis, method="asymptotic")[0] / x.shape[-1] / y.shape[-1] for x, y in pairs]
    return np.mean(each, axis=0)


@pytest.mark.parametrize("seed", range(8))
def test_the_statistics_are_scipys(seed):
    ours, others = drawn(seed, [seed + 1] * 3), drawn(seed + 100, [4, 2, 7])
    assert interquartile_mean(ours) == pytest.approx(stats.trim_mean(np.ravel(ours), 0.25))
    assert probability_of_improvement(ours, others) == pytest.approx(improvement(*ours, *others))
    thresholds = np.array([-1, 0.5, ours[0][0]])
    assert_allclose(profile(ours, thresholds), stats.ecdf(np.ravel(ours)).sf.evaluate(thresholds), atol=1e-9)


def test_a_task_with_more_runs_weighs_no_more():
    first, second = drawn(0, [4, 4])
    for statistic in (mean_over_tasks, interquartile_mean):
        assert statistic([first, second.repeat(5)]) == pytest.approx(statistic([first, second]))


@pytest.mark.parametrize(
    ("ours", "theirs", "arms"),
    [
        (mean_over_tasks, lambda *tasks, axis: np.concatenate(tasks, axis).mean(axis), 1),
        (
            interquartile_mean,
            lambda *tasks, axis: stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis),
            1,
        ),
        (probability_of_improvement, improvement, 2),
    ],
)
def test_the_intervals_are_those_of_scipys_bootstrap(ours, theirs, arms):
    scores = [drawn(arm, [8, 8, 8]) for arm in range(arms)]
    found = improvement_estimate(*scores) if arms == 2 else estimate(ours, *scores)
    tasks = [task for arm in scores for task in arm]
    expected = stats.bootstrap(tasks, theirs, method="percentile", random_state=1).confidence_interval
    assert_allclose(found[1:], expected, atol=0.04 * (expected.high - expected.low))


def write_arm(folder, name, by_task, evaluations=None, **settings):
    for task, scores in by_task.items():
        for seed, score in enumerate(scores):
            path = write_run(folder / task / f"seed-{seed}", [0, score], env=task, seed=seed, **settings)
            (folder / task / "arm.json").write_text(json.dumps({"name": name}))
            if evaluations and task in evaluations:
                table = pandas.read_csv(path / "progress.csv").assign(eval_eprewmean=[None, 10 * score])
                table.to_csv(path / "progress.csv", index=False)


def test_it_says_what_it_used_and_what_it_can_tell(tmp_path, capsys):
    write_arm(tmp_path / "a", "good", {"A": [6, 7, 8, 9, 10], "B": [3, 3, 3, 4, 4], "C": [1]}, ["A", "B"], lr=1)
    write_arm(tmp_path / "b", "poor", {"A": [0, 1, 2, 3, 4], "B": [0, 1, 1, 2, 2]}, ["A"], lr=2)
    write_arm(tmp_path / "c", "few", {"A": [0, 1], "B": [0, 1]}, ["A"], lr=3)
    compare.main([str(tmp_path), "--out", *(str(tmp_path / name) for name in ("t.csv", "t.png"))])
    text = " ".join(capsys.readouterr().out.split())
    for part in [
        "A score on A is a run's last evaluation",
        "A score on B is a run's last mean of training episodes",
        "good poor 1.00 [1.00, 1.00] better",
        "good few 1.00 [1.00, 1.00] too few seeds to tell",
        "C 1.000, n=1 no runs no runs",
        "leave out what some arm lacks: C",
        "0 and 1 stand for 0 and 100 on A; 0 and 4 on B",
    ]:
        assert part in text
    table = pandas.read_csv(tmp_path / "t.csv").set_index(["statistic", "arm"]).sort_index()
    assert table.loc["mean", "good"]["value"].tolist() == [80, 3.4, 1]
    assert table.loc["iqm", "good"]["value"].item() == pytest.approx(np.mean([0.75, 0.75, 0.75, 0.8, 0.9, 1]))
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")

    compare.main([str(tmp_path), "--minimize", "--metric=eprewmean", "--range", "A=20,0"])
    text = " ".join(capsys.readouterr().out.split())
    assert "good poor 0.00 [0.00, 0.00] worse" in text and "stand for 20 and 0 on A; 4 and 0 on B" in text


def compared(capsys, *words):
    compare.main(list(map(str, words)))
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("how", ["raised", np.nan, -np.inf])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_divergence_ranks_last(tmp_path, capsys, how, sign):
    write_arm(tmp_path / "b", "sound", {"A": sign * np.arange(20)}, lr=2)
    write_arm(tmp_path / "a", "wild", {"A": sign * np.arange(100, 105)}, lr=1)
    for seed in range(5, 20):
        ending = {"finished": False, "diverged": True} if how == "raised" else {}
        scores = [seed, sign * 1000 if ending else how]
        write_run(tmp_path / "a" / "A" / f"seed-{seed}", scores, env="A", seed=seed, lr=1, **ending)
    text = compared(capsys, tmp_path, *["--minimize"] * (sign < 0))
    assert "A 15 of 20 diverged" in text and "0 to 1 0.00 [" in text
    assert re.search(r"wild sound 0.25 \[.*?\] worse", text)


@pytest.mark.parametrize("task", ["A", "B"])
def test_an_unfinished_run_allows_no_verdict(tmp_path, capsys, task):
    write_arm(tmp_path / "a", "good", {"A": range(10, 15)}, lr=1)
    write_arm(tmp_path / "b", "poor", {"A": range(5), "B": range(5)}, lr=2)
    write_run(tmp_path / "a" / task / "seed-9", [-5], finished=False, env=task, lr=1)
    (tmp_path / "a" / task / "arm.json").write_text('{"name": "good"}')
    text = compared(capsys, tmp_path)
    assert "good poor 1.00 [1.00, 1.00] none: a run is unfinished" in text and "seed-9 is unfinished" in text


def test_unlike_or_cut_evaluations_allow_no_verdict(tmp_path, capsys):
    for name, first, deterministic in (("a", 20, True), ("b", 10, False), ("c", 0, False)):
        write_arm(tmp_path / name, name, {"A": range(first, first + 5)}, ["A"], eval_deterministic=deterministic)
    text = compared(capsys, tmp_path)
    assert "a b 1.00 [1.00, 1.00] none: give both the same eval_deterministic" in text
    assert "b c 1.00 [1.00, 1.00] better" in text
    log = tmp_path / "c/A/seed-0/progress.csv"
    pandas.read_csv(log).assign(eval_unfinished=[None, 1]).to_csv(log, index=False)
    assert "b c 1.00 [1.00, 1.00] none: episodes were cut" in compared(capsys, tmp_path)
    assert compared(capsys, tmp_path, "--metric=eprewmean").count("better") == 3


def test_equal_arms_differ_in_at_most_a_twentieth_of_all_orderings():
    splits = [(np.array(own), np.setdiff1d(range(10), own)) for own in itertools.combinations(range(10), 5)]
    found = np.array([p_value([own], [other]) for own, other in splits])
    assert_allclose(found, [stats.mannwhitneyu(*each, method="exact").pvalue for each in splits])
    assert (found <= 0.05).sum() == 8


def test_the_test_joins_tasks_and_reaches_beyond_its_draws():
    low, high = np.arange(3), np.arange(3, 6)
    assert p_value([low, low], [high, high]) == pytest.approx(2 / 20**2)
    assert p_value([low, high], [high, low]) == p_value([np.ones(30)], [np.ones(30)]) == 1
    assert p_value([np.arange(50)], [np.arange(50, 100)]) < 1e-12


def test_many_arms_meet_only_the_best_in_a_figure_of_bounded_size(tmp_path, capsys):
    for index in range(25):
        write_arm(tmp_path / str(index), f"arm{index}", {"A": [index, index + 0.5]}, lr=index)
    text = compared(capsys, tmp_path, "--out", tmp_path / "t.png")
    assert len(re.findall(r"arm\d+ arm24 0.00", text)) == text.count("] too few seeds to tell") == 24
    assert Image.open(tmp_path / "t.png").height < 1500


def test_a_run_that_never_won_has_a_success_rate_of_zero(tmp_path, capsys):
    write_arm(tmp_path, "a", {"A": [1, 2]})
    log = tmp_path / "A/seed-0/progress.csv"
    pandas.read_csv(log).assign(is_success=0.5).to_csv(log, index=False)
    assert "A 0.2500 [" in compared(capsys, tmp_path, "--metric=is_success")


def test_an_earlier_releases_runs_are_read(capsys):
    text = compared(capsys, *(LOGS.parent / "format-1" / name for name in ("a2c", "td3")))
    assert "20.00, n=1" in text and "-139.8, n=1" in text


NAMES = ["=1+1 | *a* <b>x</b> [l](u) `c` &amp;", r"[100%] $x_1^2$ & #~{\input}"]


def test_names_stay_text(tmp_path):
    for index, name in enumerate(NAMES):
        write_arm(tmp_path / "runs" / str(index), name, {"A": [index, 2]}, lr=index)
    compare.main(
        [str(tmp_path / "runs"), "--out", *(str(tmp_path / f"t.{kind}") for kind in ("md", "tex", "csv", "svg"))]
    )
    tokens = markdown_it.MarkdownIt().enable("table").parse((tmp_path / "t.md").read_text())
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert cells[1:3] == [[("text", name)] for name in NAMES]
    assert (
        set(logger.read_csv(tmp_path / "t.csv")["arm"]) == set(NAMES) and ",'=1+1" in (tmp_path / "t.csv").read_text()
    )
    assert all(name.split()[1] in (tmp_path / "t.svg").read_text() for name in NAMES)
    escaped = r"{[}100\%{]} \$x\_1\textasciicircum{}2\$ \& \#\textasciitilde{}\{\textbackslash{}input\}"
    assert escaped in (tmp_path / "t.tex").read_text()
    if shutil.which("pdflatex"):
        document = r"\documentclass{article}\begin{document}\input{t}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", document], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "t.doc"], "Cannot tell the format"),
        (["--metric=eprewmen"], "Did you mean eprewmean?"),
        (["--range", "B=0,1"], "'B', which no run has"),
        (["--range", "A=1"], "TASK=WORSE,BETTER"),
        (["--range", "A=1,0"], "from the worse score to the better"),
    ],
)
def test_bad_usage(tmp_path, capsys, words, message):
    write_arm(tmp_path, "a", {"A": [1, 2]})
    assert message in refusal(compare.main, capsys, tmp_path, *words)


def test_each_arm_of_a_sweep_has_its_own_flags(tmp_path, capsys):
    arms = ["a b=--alg=a2c --lr='lambda f: f'", "../plain="]
    jobs = sweep.plan(["env=A-v0,B-v0"], [0], {"lr": "1", "gamma": "0.5"}, tmp_path, arms)
    assert [(job.flags.get("alg"), job.flags["lr"], job.flags["gamma"]) for job in jobs[::2]] == [
        ("a2c", "lambda f: f", "0.5"),
        (None, "1", "0.5"),
    ]
    assert len({job.path for job in jobs}) == 4 and all(job.path.parents[1] == tmp_path for job in jobs)
    for words, message in [
        (["a=--seed=1"], "cannot take --seed"),
        (["a=", "a="], "a new name"),
        (["a=--lr='1"], "No closing quotation"),
        (["a=--lr=1", "--grid", "lr=1,2"], "lr is in the grid and is given again"),
    ]:
        assert message in refusal(sweep.main, capsys, "--out", tmp_path, "--arm", *words)


def test_a_legend_names_a_preset_and_not_what_it_brings(tmp_path):
    brought = {f"setting{index}": 1 for index in range(17)}
    write_run(tmp_path / "a", [1], preset="mujoco", lr=1, **dict.fromkeys(brought, 0))
    write_run(tmp_path / "b", [1], preset="tuned", lr=2, **brought)
    record = json.loads((write_run(tmp_path / "c", [1], preset="other", lr=3, **brought) / "config.json").read_text())
    (tmp_path / "c" / "config.json").write_text(json.dumps(record | {"given": ["lr", "preset"]}))
    labels = [group.label for group in group_runs(find_runs(tmp_path), incidental_settings("reward"))]
    assert labels == ["ppo2, preset=mujoco", "ppo2, preset=tuned", "ppo2, preset=other, lr=3"]


def test_the_stages_of_a_run_are_no_arms(tmp_path, capsys):
    write_run(tmp_path / "A", [5], env="A")
    write_run(tmp_path / "A" / "encoder", [0], alg="aup_encoder", env="A")
    text = compared(capsys, tmp_path)
    assert "encoder is left out" in text and "aup_encoder" not in text


def test_an_earlier_row_does_not_stand_in_for_a_lost_one(tmp_path, capsys):
    log = shutil.copytree(LOGS.parent / "format-1" / "a2c", tmp_path / "run") / "progress.csv"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    assert "has lost the last row" in refusal(compare.main, capsys, tmp_path)


@pytest.mark.parametrize("tasks", [["A-v0", "B-v0"], ["None"]])
def test_monitor_files_alone_stand_beside_our_runs(tmp_path, capsys, tasks):
    for task, seed in itertools.product(tasks, range(5)):
        write_run(tmp_path / f"ours/{task}-{seed}", [seed], env=task.replace("None", "A-v0"), seed=seed)
        folder = tmp_path / "zoo" / (str(seed) if task == "None" else f"{task}_{seed}")
        folder.mkdir(parents=True)
        episodes = "".join(f"{score + seed},10,{score}\n" for score in range(150))  # the last 100 average 99.5
        (folder / "0.monitor.csv").write_text(f'#{{"t_start": 0, "env_id": "{task}"}}\nr,l,t\n{episodes}')
    compared(capsys, tmp_path, "--out", tmp_path / "out.csv")
    table = pandas.read_csv(tmp_path / "out.csv")
    means = table[table["statistic"] == "mean"]
    assert means[["value", "n"]].to_numpy().tolist() == [[2, 5]] * len(tasks) + [[101.5, 5]] * len(tasks)
    assert table[table["statistic"] == "improvement"]["value"].tolist() == [0]
