"""Scoring a model on whole episodes, apart from its training."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, NamedTuple, cast

import numpy as np
from tqdm import tqdm

from baselines.common._checkpoints import differences_from, doubled_wrapper, space_mismatch, spaces_record
from baselines.common._files import replacing
from baselines.common._random_streams import generator, global_streams_kept
from baselines.common._records import as_json
from baselines.common.environments import EnvLike, EnvSource, VecGame, Wrapping, open_environment
from baselines.common.errors import UsageError
from baselines.common.logger import encode
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import ModelBase, PolicyModel, wrapper_function
from baselines.common.protocols import Model
from baselines.common.runners import Actor
from baselines.common.self_play import fixed_opponent
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper, Transition
from baselines.common.vec_env.vec_video_recorder import VideoFile, frame_rate, frames_of
from baselines.common.wrappers import Info

__all__ = ["evaluate"]

_MOST_LEVELS = 1_000_000

Summary = dict[str, Any]  # the statistics of each set of levels by its name, and the "gap"


def _require_same_spaces(trained: Spaces, here: Spaces, name: str) -> None:
    """A team's are compared agent by agent, since no policy sees a `TeamEnv`'s other parts."""
    is_same_team = trained.agents and trained.agents.keys() == here.agents.keys()
    pairs = [(own, here.agents[agent]) for agent, own in trained.agents.items()] if is_same_team else [(trained, here)]
    for pair in pairs:
        if mismatch := space_mismatch(*pair, "the model"):
            raise UsageError(f"The model cannot be evaluated on {name}: {mismatch}.")


def _require_same_wrappers(model: ModelBase, stepper: Stepper, config: RunConfig, source: EnvSource) -> None:
    """Refuse an environment that would show the model something else than training did."""
    trained, here = model.wrapping, stepper.wrapping
    if name := doubled_wrapper(trained.layers, here.layers or []):
        raise UsageError(f"The environment has the model's {name} already. Pass wrappers=[].")
    now = {
        "env": source.kind,
        "spaces": spaces_record(stepper.spaces),
        "settings": {"wrappers": as_json(config.wrappers)},
        "wrapping": {"layers": here.layers_left_out()},
    }
    before = model.identity | {"wrapping": {"layers": trained.layers_left_out()}}
    differences = " ".join(differences_from(before, now, for_acting=True))
    if differences and source.given is not config.eval_env:
        raise UsageError(f"{differences} To accept that, pass wrappers=, even as an empty list.")
    envs = getattr(stepper.venv.unwrapped, "envs", [])[:1] if source.is_ready_made else []
    if any(inner is outer for env in envs for _, inner, outer in vars(env).get("wrapped_by", ())):
        raise UsageError(
            "A wrapper of the model's has changed this environment in place, perhaps for the "
            "second time. Pass a factory, or a new environment and the wrappers= that it lacks."
        )


def _require_same_task(
    model: ModelBase, stepper: Stepper, config: RunConfig, source: EnvSource, given: Collection[str]
) -> None:
    """`given` are the user's settings. Giving one accepts the differences that it stands for."""
    trained, here = model.wrapping, stepper.wrapping
    was_saved = trained.layers is not None or "depth" in here.statistics.get("obs_rms", ())
    if here.observation_rule() and was_saved and not trained.observation_rule():
        raise UsageError("No wrapper normalised observations in training. Leave that wrapper out.")
    if "wrappers" not in given:
        _require_same_wrappers(model, stepper, config, source)
    if "env_kwargs" not in given and not source.is_ready_made:
        present = {*config.env_kwargs, *getattr(source.given, "keywords", ())}  # a partial's too
        if lost := ", ".join(sorted(model.identity["settings"]["env_kwargs"].keys() - present)):
            raise UsageError(
                f"Training had the env_kwargs {lost}, which a checkpoint does not hold. "
                "Pass env_kwargs= again, or env_kwargs={} to go without."
            )


class Outcome(NamedTuple):
    """How one episode of an evaluation went."""

    score: float
    length: int
    finished: bool  # false if `max_steps` cut the episode, which then has its score so far
    extras: Mapping[str, Any] = {}  # as in `Episode`
    cost: float = 0.0


def play_episodes(
    stepper: Stepper,
    step: Callable[[], Transition],
    count: int,
    max_steps: int,
    before_step: Callable[[], None] | None = None,
) -> list[Outcome]:
    """Call `step` until each of the first `count` environments has finished one episode."""
    outcomes: dict[int, Outcome] = {}
    infos: Sequence[Info] = [{}] * count
    for _ in range(max_steps):
        if before_step is not None:
            before_step()
        infos = step().infos
        for episode in stepper.episodes.take():
            if episode.env_index < count:
                outcome = Outcome(episode.score, episode.length, True, episode.extras, episode.cost)
                outcomes.setdefault(episode.env_index, outcome)
        if len(outcomes) == count:
            break
    for index in set(range(count)) - outcomes.keys():
        cut = stepper.episodes.running[index]
        cut.note_success(infos[index])
        outcomes[index] = Outcome(cut.score, max_steps, False, dict(cut.extras), cut.cost)
    return [outcomes[index] for index in range(count)]


class Evaluator(contextlib.AbstractContextManager["Evaluator"]):
    """Lets a model play in separate environments, built with its settings unless others are given.

    `render_mode` is passed to an id, or to a factory that takes it.
    """

    def __init__(
        self, model: Model, env: EnvLike | EnvSource, render_mode: str | None = None, /, **settings: Any
    ) -> None:
        if isinstance(env, functools.partial) and "env_kwargs" not in settings:  # its arguments win
            inherited = model.config.env_kwargs.items()
            settings["env_kwargs"] = {name: value for name, value in inherited if name not in env.keywords}
        given = vars(model.config) | settings
        source = EnvSource.of(env, given["env_type"], given["env_kwargs"])
        defaults = EnvironmentSettings()
        dropped = {name: getattr(defaults, name) for name in ("num_env", "num_workers", *source.unusable_settings)}
        dropped |= {} if model.config.limit_on_costs is None else {"cost_limit": None}  # playing needs no costs
        dropped |= {} if model.config.opponent is None else {"opponent": "random"}
        config = dataclasses.replace(model.config, **dropped | settings)
        if render_mode:
            config = dataclasses.replace(config, env_kwargs=source.rendering_kwargs(config.env_kwargs, render_mode))
        self._model, self._needs_masks = model, getattr(model, "had_action_masks", False) and config.action_masks
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(global_streams_kept())
            environment = open_environment(source, config, seed=0, cores=1, building_seed=model.seed)
            cleanup.callback(environment.close)
            actions = model.spaces.action if getattr(model, "keeps_to_data", False) else None
            self.stepper = Stepper(environment.venv, dataclasses.replace(config, bootstrap_timeouts=False), actions)
            _require_same_spaces(model.spaces, self.stepper.spaces, environment.name)
            self.game = environment.venv if isinstance(environment.venv, VecGame) else None
            if self.game:
                self.game.opponents = [fixed_opponent(config.opponent or "random", model, cleanup)]
            if isinstance(model, ModelBase):
                _require_same_task(model, self.stepper, config, source, settings)
            self._frozen_statistics = cleanup.enter_context(contextlib.ExitStack())
            self.close = cleanup.pop_all().close

    def start(self, seed: int, deterministic: bool) -> Callable[[], Transition]:
        """Reset environment i with `seed + i`, and return a function that plays one step."""
        stepper, model = self.stepper, self._model
        self._frozen_statistics.close()  # first, since the model may read this very wrapper
        trained = getattr(model, "wrapping", Wrapping())  # a user's own Model may lack it
        self._frozen_statistics.enter_context(stepper.wrapping.frozen_at(trained.statistics, stepper.venv))
        is_wrapped = "obs_rms" in stepper.wrapping.statistics
        self._normalize = (None if is_wrapped else wrapper_function(trained, model.spaces)) or (lambda raw: raw)
        stepper.reset_with_seed(seed)
        if self._needs_masks and stepper.action_masks is None:
            raise UsageError("The model needs action masks. Give them, or set action_masks=False.")
        actor, stream = Actor(stepper, model), None if deterministic else generator(seed, "evaluation")
        return lambda: actor.step(model.noise(stream, stepper.num_envs), self._choose)

    def _choose(self, inputs: Inputs, noise: np.ndarray) -> tuple[Tree, np.ndarray | None]:
        return self._model.sample_actions(inputs._replace(observations=self._normalize(inputs.observations)), noise)

    def play(
        self, seeds: Sequence[int], deterministic: bool, max_steps: int, before_step: Callable[[], None] | None = None
    ) -> list[Outcome]:
        """One episode for each seed, in rounds, since the first ones to finish would be short."""
        size, outcomes = self.stepper.num_envs, []
        for start in range(0, len(seeds), size):
            step = self.start(seeds[start], deterministic)
            count = min(size, len(seeds) - start)
            outcomes += play_episodes(self.stepper, step, count, max_steps, before_step)
        return outcomes

    def add_values(self, values: list[float]) -> None:
        """A `before_step` for `play`, which adds the model's value of each present observation."""
        observations = self._normalize(self.stepper.observations)
        values += cast(PolicyModel[Any], self._model).evaluate(Inputs(observations))[0].tolist()

    @contextlib.contextmanager
    def filming(self, path: Path) -> Iterator[Callable[[], None]]:
        """Give a `before_step` for `play` that films the first environment into an MP4 file."""
        venv = self.stepper.venv
        with contextlib.closing(VideoFile(path, frame_rate(venv))) as clip:

            def add_frame() -> None:
                clip.add(frames_of(venv)[0])

            if self.game is None:
                yield add_frame
                return
            # A step holds the moves of all seats, and the last one a new game too.
            self.game.watch = add_frame
            yield lambda: None
            self.game.watch = None

    def __exit__(self, *exception: object) -> None:
        self.close()


def evaluate(
    model: Model,
    env: EnvLike,
    *,
    episodes: int = 10,
    deterministic: bool = False,
    seed: int = 0,
    max_steps: int = 100_000,
    **environment_settings: Any,
) -> list[float]:
    """Play whole episodes, seeded `seed`, `seed + 1`, …, and return their raw scores.

    `environment_settings` replace the model's own. An episode longer than `max_steps` is an error.
    """
    with Evaluator(model, env, **environment_settings) as evaluator:
        outcomes = evaluator.play(range(seed, seed + episodes), deterministic, max_steps)
    if not all(outcome.finished for outcome in outcomes):
        raise UsageError(f"An episode did not end within max_steps={max_steps:,}. Raise that.")
    return [outcome.score for outcome in outcomes]


def require_levels(env: EnvLike | EnvSource, setting: str) -> None:
    """Refuse `setting` unless `env` is a Procgen id."""
    if not EnvSource.of(env).has_levels:
        raise UsageError(f"{setting} needs the levels of a Procgen id, such as procgen-maze-v0.")


def require_unseen(splits: Mapping[str, range]) -> None:
    """Refuse sets of levels that overlap the test set, or are too large to play through."""
    test = splits["test"]
    for name, levels in splits.items():
        if len(levels) > _MOST_LEVELS or (name != "test" and levels.start < test.stop and test.start < levels.stop):
            raise UsageError(
                f"The test plays every level, so it takes up to {_MOST_LEVELS:,} in each set, "
                f"none of them in two. Here {name} has {levels[0]:,} to {levels[-1]:,}, and test "
                f"{test[0]:,} to {test[-1]:,}. Change num_levels or test_start_level."
            )


def level_evaluator(model: Model, env: EnvLike | EnvSource, **settings: Any) -> Evaluator:
    """An Evaluator whose episode with the seed k is on level k."""
    settings["env_kwargs"] = settings.get("env_kwargs", model.config.env_kwargs) | {"level_from_seed": True}
    return Evaluator(model, env, **settings)


def score_levels(
    model: Model, env: str, splits: Mapping[str, range], deterministic: bool, table: Path | None, **settings: Any
) -> Summary:
    """Play each level once, and write `table` and a picture. The ranks share the levels out, so all must call it."""
    require_unseen(splits)
    ranks, rows = model.ranks, []
    own = [(split, level) for split, levels in splits.items() for level in levels][ranks.rank :: ranks.size]
    with level_evaluator(model, env, **settings) as evaluator:
        for split, level in tqdm(own, unit="level", leave=False, disable=True if ranks.rank else None):
            (outcome,) = evaluator.play([level], deterministic, model.config.eval_max_steps)
            rows.append((split, level, outcome.score, outcome.length, int(bool(outcome.extras.get("is_success")))))
    rows = sorted(itertools.chain(*ranks.gather(rows)), key=lambda row: (list(splits).index(row[0]), row[1]))
    summary: Summary = {}
    for split, group in itertools.groupby(rows, lambda row: row[0]):
        _, _, returns, _, completed = map(list, zip(*group, strict=True))
        summary[split] = {"mean": fmean(returns), "std": pstdev(returns), "returns": returns}
        summary[split]["completed"] = fmean(completed)
    gap = summary["train"]["mean"] - summary["test"]["mean"]
    ranks.from_first(lambda: _write_results(rows, summary, f"{env}: gap {gap:.2f}", table) if table else None)
    return summary | {"gap": gap}


def describe_levels(summary: Summary) -> str:
    """A summary in one line of text."""
    parts = [
        f"{split} {each['mean']:.4g} over {len(each['returns']):,} levels ({each['completed']:.0%} completed)"
        for split, each in summary.items()
        if isinstance(each, dict)
    ]
    return f"Mean return: {', '.join(parts)}. The gap is {summary['gap']:.4g}."


def _write_results(rows: Sequence[tuple[object, ...]], splits: Summary, title: str, table: Path) -> None:
    """The table comes last, since it marks a finished test."""
    from matplotlib.figure import Figure  # late, because training imports this file

    from baselines.common._curves import COLORS, styled

    with styled(), replacing(table.with_suffix(".png")) as file:
        figure = Figure(figsize=(3.4, 2.5), layout="constrained")
        axes = figure.subplots()
        labels = [f"{split}\n{len(each['returns']):,} levels" for split, each in splits.items()]
        errors = [each["std"] / np.sqrt(max(1, len(each["returns"]) - 1)) for each in splits.values()]
        bars = axes.bar(labels, [each["mean"] for each in splits.values()], 0.6, yerr=errors, capsize=3, color=COLORS)
        axes.bar_label(bars, fmt="%.2f", padding=2)
        axes.set(title=title, ylabel="Mean return ± standard error")
        axes.margins(y=0.15)
        axes.xaxis.grid(False)
        figure.savefig(file, format="png", dpi=200)
    with replacing(table) as file:
        file.write(encode([("split", "level", "return", "length", "completed"), *rows]))
