"""A PettingZoo turn-based game, as an environment for one of its seats."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import gymnasium
import numpy as np
import optree
from gymnasium.spaces import Discrete

from baselines.common import _validation as validation
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, all_finite, joined
from baselines.common.vec_env.vec_env import VecEnv, split_actions
from baselines.common.wrappers import Info

# These only repeat our own checks, and make every attribute of the game several times slower to read.
_CHECKS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")
_MOST_MOVES_BETWEEN_TURNS = 100_000
UNPLAYABLE = (
    "A game takes no wrappers, num_workers, frame_skip, frame_stack, max_episode_steps, reward_scale or settings for "
    "images, since all its seats must see it alike. Wrap the PettingZoo environment in a factory instead."
)


class Turn(NamedTuple):
    """What the agent that is to move can see."""

    game: "GameEnv"
    observation: Tree
    action_mask: np.ndarray | None
    memory: dict[str, Any]  # that agent's own, for the length of the game


Opponent: TypeAlias = Callable[[Sequence[Turn], np.random.Generator], Iterable[Any]]  # gives an action for each turn


def random_play(turns: Sequence[Turn], random: np.random.Generator) -> list[Any]:
    """The opponent that chooses evenly among the allowed actions."""
    return [turn.game.action_space.sample(turn.action_mask) for turn in turns]


class Result(NamedTuple):
    """How a game ended for the learner."""

    opponent: Opponent
    seat: str
    outcome: int  # 1 if its score is above all others, −1 if another is higher, and else 0
    points: float  # the mean of its outcomes against each other seat, which is 0 among equals however many play


class GameEnv(gymnasium.Env):
    """Takes an AECEnv from turn to turn, and checks that it keeps PettingZoo's protocol. A `VecGame` plays it."""

    turn: Turn | None  # None once the game is over
    opponent: Opponent

    def __init__(self, env: Any) -> None:
        self.team, self.render_mode = env, getattr(env, "render_mode", None)
        self.metadata = {"render_modes": ["human", "rgb_array"]} | dict(getattr(env, "metadata", {}))
        while type(env).__name__ in _CHECKS:
            env = env.env
        self._game, (first, *others) = env, env.possible_agents
        self.observation_space, self.action_space = env.observation_space(first), copy.deepcopy(env.action_space(first))
        for agent in others:
            if (env.observation_space(agent), env.action_space(agent)) != (self.observation_space, self.action_space):
                raise UsageError(f"One policy cannot play both {first} and {agent}, whose spaces differ. Pad them.")
        self._check = validation.checker(self.observation_space)

    def reset(self, **options: Any) -> NoReturn:
        raise UsageError(UNPLAYABLE)  # or a `VecGame` would have taken the place of the caller

    def begin(self, seed: int | None, seat: int, opponent: Opponent, watch: Callable[[], None] | None) -> None:
        """Start a game. `seat` counts through the agents, and round again. `watch` is called for each position."""
        if seed is not None:
            self.action_space.seed(seed)
        self._game.reset(seed=seed)
        agents = self._game.possible_agents
        self._scores, self._unseen = dict.fromkeys(agents, 0.0), dict.fromkeys(agents, 0.0)
        self._memories: dict[Hashable, dict[str, Any]] = {agent: {} for agent in agents}
        self.seat, self.opponent, self._watch = self._game.agents[seat % len(self._game.agents)], opponent, watch
        self.moves, self._paid = 0, 0.0
        self.ending: tuple[Turn, bool] | None = None  # the learner's last view, and whether it was truncated
        self._advance()

    def move(self, action: Any) -> None:
        """Take the present turn, and go on to the next."""
        assert self.turn is not None
        space, mask = self.action_space, self.turn.action_mask
        if isinstance(space, Discrete):
            if action not in space or (mask is not None and not mask[action - space.start]):
                whose = "" if self.agent == self.seat else " as the opponent"
                self._refuse(f"chose {action!r}{whose}, which is not an allowed action")
            action = int(action)
        self._step(action)
        self._advance()

    def take_reward(self) -> float:
        """All that the learner has got since the last call, also on the others' moves."""
        paid, self._paid = self._paid, self._scores[self.seat]
        return self._paid - paid

    def result(self) -> Result:
        others = [score for agent, score in self._scores.items() if agent != self.seat] or [math.inf]
        leads = np.sign(self._scores[self.seat] - np.array(others))
        return Result(self.opponent, str(self.seat), int(leads.min()), float(leads.mean()))

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        self._game.close()

    def _advance(self) -> None:
        """Retire the agents that are done, until one is to move or none is left."""
        game, self.turn = self._game, None
        if self._watch:
            self._watch()
        while game.agents:
            agent = self.agent = game.agent_selection
            if agent not in game.agents or agent not in self._scores:
                self._refuse("is the agent_selection, but is not among the agents")
            game.infos.setdefault(agent, {})  # which many games leave out
            if not all(agent in each for each in (game.terminations, game.truncations)):
                self._refuse("is missing from terminations or truncations")
            observation, reward, terminated, truncated, self.info = game.last()
            if not math.isclose(reward, self._unseen[agent], rel_tol=1e-5, abs_tol=1e-6):
                self._refuse(
                    f"gets the reward {reward} from last(), but `rewards` gave it {self._unseen[agent]} since its last "
                    "move. In step(), zero the mover's _cumulative_rewards, set rewards, and call _accumulate_rewards()"
                )
            self._unseen[agent] = 0.0
            if not (terminated or truncated):
                self.turn = self._turn(observation, is_live=True)
                return
            if agent == self.seat:
                self.ending, self.last_info = (self._turn(observation, is_live=False), not terminated), self.info
            self._step(None)
            if agent in game.agents:
                self._refuse("is done, but step(None) left it among the agents. Call _was_dead_step()")
        if self.ending is None:
            self.agent = self.seat
            self._refuse("has left the agents without a last turn, in which it is terminated or truncated")

    def _step(self, action: Any) -> None:
        try:
            self._game.step(action)
        except Exception as error:
            error.add_note(f"This came from the move of {self.agent!r}, at step {self.moves + 1} of the game.")
            raise
        self.moves += action is not None
        for agent, reward in self._game.rewards.items():
            if agent not in self._scores or not math.isfinite(number := validation.checked_reward(reward)):
                self._refuse(f"is followed by the reward {reward} for {agent!r}")
            self._scores[agent] += float(number)
            self._unseen[agent] += float(number)

    def _turn(self, given: Any, is_live: bool) -> Turn:
        sources = (each for each in (given, self.info) if isinstance(each, Mapping) and "action_mask" in each)
        mask, space = next((each["action_mask"] for each in sources), None), self.action_space
        try:
            observation = validation.copied(self._check(given))
        except validation.EnvironmentOutputError as error:
            self._refuse(f"gets an observation that {error.args[1]}. {error.args[2][:-1]}")
        if not all(all_finite(part) for part in optree.tree_leaves(observation) if part.dtype.kind == "f"):
            self._refuse("gets an observation with a NaN or an infinity")
        if mask is not None:
            if not isinstance(space, Discrete) or np.shape(mask) != (space.n,):
                self._refuse(f"gets a mask that does not suit {space}. In a game, one masks a Discrete's actions")
            mask = np.not_equal(mask, 0).view(np.int8)
            if is_live and not mask.any():
                self._refuse("is to move, but its action mask allows nothing")
        return Turn(self, observation, mask, self._memories[self.agent])

    def _refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"After step {self.moves} of a game, {self.agent!r} {problem}.")


class VecGame(VecEnv):
    """A step lasts from one turn of the learner to its next. The opponents of all games move in batches.

    Each game draws the learner's seat, and one of the `opponents` for all other seats.
    """

    def __init__(self, games: Sequence[GameEnv], spec: object) -> None:
        super().__init__(len(games), games[0].observation_space, games[0].action_space)
        self.envs, self.spec = list(games), spec
        self.opponents: Sequence[Opponent] = [random_play]
        self.is_self_play = False  # in which only the games against random play count in the mean score
        self.results: list[Result] | None = None  # give it a list to have them
        self.watch: Callable[[], None] | None = None  # for each position of the first game after a reset
        self._random = np.random.default_rng()

    def reset(self) -> Tree:
        if (seed := self._take_seed()) is not None:
            self._random = np.random.default_rng([seed, 1])  # apart from the games' own
        for index, game in reversed([*enumerate(self.envs)]):  # so that all can be drawn once the first is watched
            self._begin(game, None if seed is None else seed + index, None if index else self.watch)
        self._let_opponents_move(self.envs)
        observations, self.reset_infos = self._views()
        return observations

    def step_async(self, actions: Tree) -> None:
        self._actions = split_actions(self.action_space, actions, self.num_envs)

    def step_wait(self) -> validation.StepResult:
        for game, action in zip(self.envs, self._actions, strict=True):
            if game.turn is not None:
                game.move(action)
        self._let_opponents_move(self.envs)
        rewards = np.array([game.take_reward() for game in self.envs])
        dones = np.array([game.turn is None for game in self.envs])
        endings = {index: self._finish(self.envs[index]) for index in np.flatnonzero(dones).tolist()}
        self._let_opponents_move([self.envs[index] for index in endings])
        observations, self.reset_infos = self._views()
        return observations, rewards, dones, [endings.get(index, info) for index, info in enumerate(self.reset_infos)]

    def get_images(self) -> list[np.ndarray | None]:
        return [game.render() if game.render_mode else None for game in self.envs]

    def _begin(self, game: GameEnv, seed: int | None, watch: Callable[[], None] | None = None) -> None:
        # Seeds in a row take the seats in turn, so that a match is fair.
        seat = int(self._random.integers(2**30)) if seed is None else seed
        game.begin(seed, seat, self.opponents[int(self._random.integers(len(self.opponents)))], watch)

    def _finish(self, game: GameEnv) -> Info:
        """The info of a game's last step. The next game begins."""
        assert game.ending is not None
        turn, truncated = game.ending
        info = _info(game.last_info, turn.action_mask)
        info |= {"terminal_observation": turn.observation, "TimeLimit.truncated": truncated}
        if self.is_self_play:
            info[validation.LABELS] = {"pool": game.opponent is not random_play}
        if self.results is not None:
            self.results.append(game.result())
        self._begin(game, None)
        return info

    def _let_opponents_move(self, games: Sequence[GameEnv]) -> None:
        for _ in range(_MOST_MOVES_BETWEEN_TURNS):
            waiting: dict[Opponent, list[Turn]] = {}
            for game in games:
                if game.turn is not None and game.agent != game.seat:
                    waiting.setdefault(game.opponent, []).append(game.turn)
            if not waiting:
                return
            for opponent, turns in waiting.items():
                for turn, action in zip(turns, opponent(turns, self._random), strict=True):
                    turn.game.move(action)
        turn.game._refuse(f"is still moving, and {turn.game.seat!r} never gets a turn. Advance agent_selection")

    def _views(self) -> tuple[Tree, list[Info]]:
        turns = [game.turn or _forced_turn(game) for game in self.envs]
        infos = [_info(turn.game.info, turn.action_mask) for turn in turns]
        return joined(np.array, [turn.observation for turn in turns]), infos


def _info(given: Info, mask: np.ndarray | None) -> Info:
    return validation.copied_info(given) | ({} if mask is None else {"action_mask": mask})


def _forced_turn(game: GameEnv) -> Turn:
    """A game may end before the learner's first move, as by a fold. One step without effect then pays its reward."""
    assert game.ending is not None
    turn = game.ending[0]
    if turn.action_mask is None:
        return turn
    anything, seen = np.ones_like(turn.action_mask), turn.observation
    has_mask = isinstance(seen, dict) and "action_mask" in seen
    return turn._replace(observation=seen | {"action_mask": anything} if has_mask else seen, action_mask=anything)
