"""The opponents in a game: models, users' functions, and the pool of a learner's own snapshots."""

import contextlib
import inspect
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common._checkpoints import space_mismatch
from baselines.common._imports import import_reference
from baselines.common._random_streams import generator
from baselines.common.environments import Opponent, Turn, VecGame, random_play
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, joined
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel, load, wrapper_function
from baselines.common.vec_env.vec_env import split_actions

_WINDOW = 1000  # games, in each logged share and in the rating
# Of the games: against random play, the newest snapshot, another, and the newest after a random opening.
_SHARES = 1, 2, 3, 4
# The chance that such an opening goes on. Good play after odd moves finds gaps that neither shows alone.
_OPENING = 0.75
_ELO = 400 / math.log(10)
OUTCOMES = {"wins": 1, "draws": 0, "losses": -1}


class Player:
    """A model as an opponent, with its present weights or those of a `snapshot`."""

    def __init__(
        self, model: PolicyModel[Any], snapshot: Tree = None, epsilon: float = 0, rating: float = 0, opens: bool = False
    ) -> None:
        """It moves at random with the chance `epsilon`. If it `opens`, that ends with its first move of its own."""
        self._model, self.snapshot, self.epsilon, self.rating, self._opens = model, snapshot, epsilon, rating, opens
        self._act = model.sample_actions if snapshot is None else model.acting_as(snapshot)
        self._normalize = wrapper_function(model.wrapping, model.spaces) or (lambda raw: raw)

    def __call__(self, turns: Sequence[Turn], random: np.random.Generator) -> list[Any]:
        model, rows = self._model, len(turns)
        observations = self._normalize(model.spaces.as_arrays(joined(np.array, [turn.observation for turn in turns])))
        masks = None if turns[0].action_mask is None else np.array([turn.action_mask for turn in turns], bool)
        inputs = Inputs(observations, action_masks=masks)
        if model.state_size:
            states = np.array([turn.memory.get("state", np.zeros(model.state_size)) for turn in turns], np.float32)
            inputs = inputs._replace(states=states, episode_starts=np.zeros(rows, bool))
        chosen, following = self._act(inputs, model.noise(random, rows))
        for turn, state in zip(turns, () if following is None else following, strict=False):
            turn.memory["state"] = state
        actions = [*split_actions(model.spaces.action, model.spaces.valid_actions(chosen), rows)]
        for row, draw in enumerate(random.random(rows).tolist()) if self.epsilon else ():
            if draw < self.epsilon and not turns[row].memory.get("has_opened"):
                (actions[row],) = random_play([turns[row]], random)
            else:
                turns[row].memory["has_opened"] = self._opens
        return actions


def fixed_opponent(given: Any, model: Any, resources: contextlib.ExitStack) -> Opponent:
    """What the setting `opponent` stands for, in a game that `model` plays."""
    if given == "random":
        return random_play
    if given == "self":
        given = model
    elif isinstance(given, str) and ":" in given and not Path(given).exists():
        given = import_reference(given, "the opponent")
    elif isinstance(given, str):
        given = resources.enter_context(load(given))
    if callable(given) and not isinstance(given, PolicyModel):
        try:
            inspect.signature(given).bind("observation", "mask")
        except TypeError as error:
            raise UsageError(f"An opponent is called with an observation and an action mask: {error}.") from None
        except ValueError:
            pass  # a compiled function may not show its signature
        return lambda turns, random: [given(turn.observation, turn.action_mask) for turn in turns]
    if mismatch := space_mismatch(given.spaces, model.spaces, "the opponent"):
        raise UsageError(f"The opponent cannot play this game: {mismatch}.")
    return Player(given)


def performance_rating(ratings: np.ndarray, outcomes: np.ndarray) -> float:
    """The Elo rating at which the expected points against these opponents are those that were won.

    One more draw against their mean keeps it finite after nothing but wins.
    """
    from scipy.optimize import brentq

    ratings, points = np.append(ratings, ratings.mean()), np.append(outcomes, 0).sum()
    return brentq(lambda own: np.tanh((own - ratings) / _ELO / 2).sum() - points, -1e5, 1e5)


class SelfPlay:
    """Keeps a pool of the learner's snapshots for its games to draw on, and rates it by the results.

    All ranks see all results, and take snapshots at the same updates, so their pools agree.
    """

    def __init__(self, model: PolicyModel[Any], games: Sequence[VecGame]) -> None:
        self._model, self._games, self._pool = model, games, list[Player]()
        self._steps = 0  # at the latest snapshot
        # The latest games of each kind, as rows of the opponent's rating, the outcome and the points.
        self._latest = dict.fromkeys(("random", "pool", "all"), np.zeros((0, 3)))
        for game in games:
            game.is_self_play, game.results = True, []

    def after_update(self, run: Any) -> float | None:
        """Log, and take a snapshot if one is due. Returns the rating there and at the end, for checkpoints/best."""
        model, config, updates, env_steps = self._model, run.config, run.tally.updates, run.tally.env_steps
        self._take_results()
        is_due = env_steps >= self._steps + config.snapshot_interval
        run.record(columns := self._columns() if is_due or run.row_is_due else {})
        if is_due:
            if len(self._pool) >= config.pool_size:  # not the oldest, so that the pool spans the run
                del self._pool[generator(model.ranks.broadcast(model.seed), "pool", updates).integers(len(self._pool))]
            # A DQN's snapshot explores as it did, or it would be rated on other moves than it plays.
            epsilon, rating = getattr(model, "epsilon", 0.0), columns.get("rating", 0.0)
            self._pool.append(Player(model, model.snapshot(), epsilon, rating))
            self._steps = env_steps
        self._draw(updates)
        return columns.get("rating") if is_due or not run.remaining else None

    def state(self) -> dict[str, Tree]:
        pool = [{name: vars(each)[name] for name in ("snapshot", "epsilon", "rating")} for each in self._pool]
        return {"pool": pool, "steps": self._steps, "latest": dict(self._latest)}

    def restore(self, state: dict[str, Tree]) -> None:
        self._pool = [Player(self._model, **each) for each in state["pool"]]
        self._steps, self._latest = state["steps"], state["latest"]
        self._draw(self._steps)

    def _draw(self, count: int) -> None:
        """Only two snapshots begin games at a time, so that their batches stay large."""
        if pool := self._pool:
            other = pool[generator(self._model.seed, "opponents", count, self._model.ranks.rank).integers(len(pool))]
            opening = Player(self._model, pool[-1].snapshot, _OPENING, math.nan, opens=True)  # which has no rating
            kinds = zip((random_play, pool[-1], other, opening), _SHARES, strict=True)
            opponents: list[Any] = [opponent for opponent, share in kinds for _ in range(share)]
            for game in self._games:
                game.opponents = opponents

    def _take_results(self) -> None:
        ranks, own = self._model.ranks, []
        for game in self._games:
            results, game.results = game.results or (), []
            own += [(opponent is random_play, getattr(opponent, "rating", 0), *how) for opponent, _, *how in results]
        rows = np.reshape([row for each in ranks.gather(own if ranks.weight else []) for row in each], (-1, 4))
        rows = rows[~np.isnan(rows[:, 1])]
        for kind, new in {"random": rows[rows[:, 0] == 1], "pool": rows[rows[:, 0] == 0], "all": rows}.items():
            self._latest[kind] = np.concatenate([self._latest[kind], new[:, 1:]])[-_WINDOW:]

    def _columns(self) -> dict[str, float]:
        columns = {
            f"{kind}_{name}": float(np.mean(self._latest[kind][:, 1] == outcome))
            for kind in ("random", "pool")
            for name, outcome in OUTCOMES.items()
            if len(self._latest[kind])
        }
        # Where all agents always score alike, as partners do, there is nothing to rate.
        ratings, outcomes, points = self._latest["all"].T
        return columns | ({"rating": performance_rating(ratings, points)} if outcomes.any() else {})
