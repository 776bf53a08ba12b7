"""A policy's score from a log, without running it: fitted Q evaluation (Le et al. 2019).

Critics first learn the policy's discounted values. The undiscounted ones of a whole episode are then fitted to their
last layers by least squares, one step of the horizon at a time, where errors do not pile up as a network's would.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Space, Tuple
from scipy import stats

from baselines.common._action_parts import leaves_of
from baselines.common._random_streams import generator
from baselines.common._resolution import resolve
from baselines.common.demonstrations import Demonstrations, read_demonstrations
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import encoded_actions
from baselines.common.math_util import Tree, take_rows
from baselines.common.off_policy._model import Terms
from baselines.common.off_policy._offline import OfflineConfig, OfflineModel, PolicyWithCritics, Transitions
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel, in_pieces
from baselines.common.spaces import Spaces

__all__ = ["estimate"]

_FEWEST_ROWS, _MOST_ROWS = 100, 200_000  # a longer log is sampled
_DRAWS = 3  # of a random policy's action in each state
_CRITICS, _FOLDS, _RIDGE = 3, 10, 1e-5
_CALLS, _STEPS_PER_CALL, _RATE = 80, 50, 2e-3
_MOST_REACH = 50  # steps that the discounted values look ahead
_MOST_QUERIES, _MOST_NEIGHBOURS, _NEAREST = 1000, 10_000, 100
_MOST_UNCOVERED = _MOST_UNFINISHED = 0.1


class _Sample(NamedTuple):
    """Transitions, with the policy's own actions where they lead. Every array leads with the rows."""

    inputs: Inputs
    actions: np.ndarray
    signals: np.ndarray  # [rows, 1 or 2]: the reward, and any cost
    goes_on: np.ndarray
    next_inputs: Inputs
    next_actions: np.ndarray  # [rows, draws, …]


class _Policy(PolicyWithCritics):
    outputs = 2

    def head(self, latent: Tensor, *arguments: Any, **options: Any) -> Tensor:
        """A critic's two values, and then the features that they come from."""
        return tf.concat([super().head(latent, *arguments, **options), latent], axis=1)


class _Critics(OfflineModel[OfflineConfig]):
    """The policy's action values, beside a clone of the log, which tells the actions that the log is likely to have."""

    def __init__(self, spaces: Spaces, config: OfflineConfig, horizon: int) -> None:
        super().__init__(spaces, config)
        self._reach = min(horizon, _MOST_REACH)
        self._features = self.row_function(lambda *rows: self.critics(self._present_theta(), *rows)[..., 2:])
        self._situations = self.row_function(
            lambda inputs, actions: (self.forward_now(inputs).extras["latent"], encoded_actions(spaces, actions))
        )

    def make_policy(self) -> _Policy:
        return _Policy(self.spaces, self.config)

    def learn(self, sample: _Sample, random: np.random.Generator) -> None:
        signals = sample.signals - sample.signals.mean(axis=0) * sample.goes_on.all()
        signals /= np.sqrt(np.square(signals).mean(axis=0) * self._reach) + 1e-30
        sample = sample._replace(signals=signals.astype(np.float32))
        if self.observation_normalizer is not None:
            self.observation_normalizer.fix([sample.inputs.observations])
        for call in range(_CALLS):
            drawn = random.integers(len(signals), size=(_STEPS_PER_CALL, self.config.batch_size))
            batches: Tree = [take_rows(sample, rows) for rows in drawn]
            self.update_on_each(batches, {"lr": _RATE * (1 - call / _CALLS)})

    def uncovered(self, sample: _Sample) -> float:
        """The share of the policy's actions that are stranger than nearly all of the log's, by either measure."""
        count = min(_MOST_QUERIES, len(sample.actions) // 2)
        asked, known = take_rows(sample, slice(count)), take_rows(sample, slice(count, count + _MOST_NEIGHBOURS))
        neighbours = self._situations(known.inputs, known.actions)
        logged = self._strangeness(asked.inputs, asked.actions, *neighbours)
        own = self._strangeness(asked.next_inputs, asked.next_actions[:, 0], *neighbours)
        neglogp, distance = np.quantile(logged, 0.99, axis=1)
        return float(np.mean((own[0] > neglogp + 1) | (own[1] > 1.5 * distance + 0.1)))

    def _strangeness(self, inputs: Inputs, actions: np.ndarray, states: np.ndarray, taken: np.ndarray) -> Tree:
        """The clone's −log π, and the distance to the actions of similar states, which sees gaps between modes."""
        own_states, own_actions = self._situations(inputs, actions)
        nearest = np.argsort(np.square(states).sum(axis=1) - 2 * own_states @ states.T, axis=1)[:, :_NEAREST]
        distances = np.linalg.norm(taken[nearest] - own_actions[:, None], axis=2).min(axis=1)
        return self.evaluate(inputs, actions)[1], distances

    def features(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        """φ: a constant, and the critics' last layers, averaged over the draws of an action."""
        features = np.mean([self._features(inputs, each) for each in actions.swapaxes(0, 1)], axis=0)
        return np.column_stack([np.ones(len(features)), features.reshape(len(features), -1)])

    def products(self, sample: _Sample) -> np.ndarray:
        """φᵀ[φ, φ′, signals], which is all that least squares needs of some rows."""
        before = self.features(sample.inputs, sample.actions[:, None])
        after = self.features(sample.next_inputs, sample.next_actions) * sample.goes_on[:, None]
        return before.T @ np.hstack([before, after, sample.signals])

    def loss(self, theta: Tensor, target: Tensor, batch: Tree, noise: None) -> Terms:
        following = self.critics(target, batch.next_inputs, batch.next_actions[:, 0])[..., :2]
        discounts = (1 - 1 / self._reach) * tf.cast(batch.goes_on, tf.float32)[:, None, None]
        targets = batch.signals[:, None] + discounts * following
        errors = self.critics(theta, batch.inputs, batch.actions)[..., :2] - targets
        neglogp = self.forward(theta, batch.inputs).distribution.neglogp(batch.actions)
        return {"loss": tf.reduce_sum(tf.square(errors), axis=[1, 2]) + neglogp}


class _Player:
    """The policy, in the log's states. A recurrent one's memory of the log is part of the state."""

    def __init__(self, model: PolicyModel[Any], data: Demonstrations, deterministic: bool) -> None:
        self._model, self.steps, self._deterministic = model, Transitions(data), deterministic
        self.space: Space = model.spaces.observation
        rows, following = data.starts[:-1], self.steps.following
        self._memories = np.zeros((following.max() + 1, model.state_size), np.float32)
        if model.recurrent:
            self.space = Tuple([self.space, Box(-np.inf, np.inf, (model.state_size,))])
            while len(rows := rows[following[rows] != rows]):
                self._memories[following[rows]] = self._predict(self.steps.inputs(rows), rows)[1]
                rows = following[rows][following[rows] < len(data)]

    def inputs(self, rows: np.ndarray) -> Inputs:
        inputs = self.steps.inputs(rows)
        with_memories = inputs.observations, self._memories[rows]
        return inputs._replace(observations=with_memories) if self._model.recurrent else inputs

    def play(self, rows: np.ndarray) -> tuple[Inputs, np.ndarray]:
        """The inputs at these rows, and the policy's actions there, shaped [rows, draws, …]."""
        inputs, draws = self.steps.inputs(rows), range(1 if self._deterministic else _DRAWS)
        actions = (in_pieces(lambda *piece: self._predict(*piece)[0], inputs, rows) for _ in draws)
        return self.inputs(rows), np.stack([*map(self._model.spaces.flat_actions, actions)], axis=1)

    def _predict(self, inputs: Inputs, rows: np.ndarray) -> Tree:
        states = self._memories[rows]
        return self._model.predict(inputs.observations, states, None, self._deterministic, inputs.action_masks)


def estimate(
    model: PolicyModel[Any],
    demonstrations: Any,
    *,
    columns: Tree = None,
    deterministic: bool = False,
    horizon: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """What `baselines.evaluate --demonstrations --json` prints. Where there is a "reason", the estimates are None.

    `columns` is the setting demonstration_columns. An episode has at most `horizon` steps, by default the log's most.
    """
    if model.spaces.agents:
        raise UsageError("A log gives an estimate for one agent, and this model is a team.")
    # The log may hold actions that the policy never takes, even beyond its bounds.
    data = read_demonstrations(demonstrations, _with_bounds(model.spaces, model.spaces.observation), columns=columns)
    data.match_environment(None, data.likely_time_limit)
    player, costs, lengths = _Player(model, data, deterministic), data.costs(), np.diff(data.starts)
    if len(data) < _FEWEST_ROWS:
        raise UsageError(f"{data.name} has {len(data)} steps, and an estimate needs at least {_FEWEST_ROWS}.")
    signals = np.column_stack([data.rewards, *([] if costs is None else [costs])])
    longest, ended, random = horizon or int(lengths.max()), data.terminated.copy(), generator(seed, "estimate")
    if ended[lasts := data.starts[1:][lengths == longest] - 1].all():  # so it is the time that ends them
        ended[lasts] = False

    # One long run is cut into stretches. Of episodes, only the steps within the horizon count.
    starts = data.starts[:-1] if data.episodes > 1 else np.arange(0, max(1, len(data) - longest + 1), longest)
    stops = np.minimum(starts + longest, [*starts[1:], len(data)])
    sums = np.cumsum(np.insert(signals, 0, 0, axis=0), axis=0)
    scores = sums[stops] - sums[starts]

    rows, firsts = (random.permutation(each)[:_MOST_ROWS] for each in (len(data), starts))
    outcomes = signals[rows], ~ended[rows], *player.play(player.steps.following[rows])
    sample = _Sample(player.inputs(rows), data.actions[rows], *outcomes)
    taken = np.concatenate([sample.actions, *sample.next_actions.swapaxes(0, 1)])
    config = resolve(OfflineConfig, None, None, {"num_critics": _CRITICS, "polyak": 0.9, "seed": seed})
    folds = rows // max(1, min(int(lengths.mean()), len(data) // (5 * _FOLDS))) % _FOLDS  # neighbours are too alike
    with _Critics(_with_bounds(model.spaces, player.space, taken), config, longest) as critics:
        critics.learn(sample, random)
        uncovered, at_start = critics.uncovered(sample), critics.features(*player.play(firsts))
        products = [critics.products(take_rows(sample, folds == fold)) for fold in np.unique(folds)]
    totals, margins = _undiscounted(np.array(products), at_start, longest)

    reason = None
    if uncovered > _MOST_UNCOVERED:
        reason = f"In {uncovered:.0%} of the log's states the policy takes an action that the log hardly has there."
    elif not (margins[0] <= max(abs(totals[0]), scores[:, 0].std()) and _are_possible(totals[:-1] / longest, signals)):
        reason = "The fitted values do not settle, as happens where a policy leads to states that the log hardly has."
    elif totals[-1] > _MOST_UNFINISHED and not (horizon or data.likely_time_limit or data.episodes == 1):
        reason = f"The policy outlasts the log's longest episode, of {longest:,} steps. Give the limit as --max_steps."
    report: dict[str, Any] = {"reason": reason, "uncovered": uncovered, "horizon": longest}
    report |= {"episodes": len(starts), "logged_length": float(np.mean(stops - starts))}
    for name, total, margin, logged in zip(("return", "cost"), totals, margins, scores.mean(axis=0), strict=False):
        report[f"estimated_{name}"] = None if reason else float(total)
        report[f"estimated_{name}_interval"] = None if reason else [float(total - margin), float(total + margin)]
        report[f"logged_{name}"] = float(logged)
    return report


def _with_bounds(spaces: Spaces, observation: Space, actions: np.ndarray | None = None) -> Spaces:
    """Each Box of actions takes the range that it has in these flat `actions`, or none."""
    action = copy.deepcopy(spaces.action)
    for path, leaf in leaves_of(action).items():
        if isinstance(leaf, Box):
            own = np.array([[-np.inf], [np.inf]]) if actions is None else actions[:, spaces.action_columns[path]]
            leaf.low, leaf.high = (np.resize(end(axis=0), leaf.shape) for end in (own.min, own.max))
    return Spaces(observation, action)


def _undiscounted(by_fold: np.ndarray, at_start: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Each signal's total in an episode, then the chance that it outlasts the horizon, and their 95% margins.

    With Q_h = φ·w_h, least squares gives w_h = b + M·w_(h−1), so the horizon is a power of one matrix.
    """
    whole, every = by_fold.sum(axis=0), np.arange(at_start.shape[1])

    def first_values(products: np.ndarray, used: np.ndarray = every) -> np.ndarray:
        size, (gram, drift, signals) = len(used), np.hsplit(products[used], [len(every), 2 * len(every)])
        ridge = _RIDGE * np.trace(gram[:, used]) / size * (used > 0) + 1e-9
        step = np.linalg.solve(gram[:, used] + np.diag(ridge), np.hstack([drift[:, used], signals]))
        power = np.linalg.matrix_power(np.vstack([step, np.eye(step.shape[1])[size:]]), horizon)
        return at_start[:, used] @ power[:size, [*range(size, len(power)), 0]]

    with np.errstate(all="ignore"):  # a fit that runs away is reported
        values = first_values(whole)
        of_rows = (len(by_fold) - 1) * np.var([first_values(whole - own).mean(axis=0) for own in by_fold], axis=0)
        # Each critic's features alone show how much the result depends on the features.
        alone = [first_values(whole, np.r_[0, own]).mean(axis=0) for own in np.split(every[1:], _CRITICS)]
        of_features = np.median(np.square(alone - values.mean(axis=0)), axis=0)
        variance = of_rows + of_features + values.var(axis=0) / len(values)
        return values.mean(axis=0), stats.t.ppf(0.975, _FOLDS - 1) * np.sqrt(variance)


def _are_possible(means: np.ndarray, signals: np.ndarray) -> bool:
    """Whether steps like the log's could average these over a whole horizon, give or take a tenth."""
    low, high = signals.min(axis=0, initial=0), signals.max(axis=0, initial=0)
    return bool(np.all(abs(means - (low + high) / 2) <= 0.6 * (high - low)))
