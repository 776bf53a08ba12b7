"""Generative adversarial imitation (Ho and Ermon 2016), over TRPO."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from baselines import trpo_mpi
from baselines.common._random_streams import RandomStream
from baselines.common.demonstrations import DemonstrationSettings, RunDemonstrations
from baselines.common.distributions import BernoulliPd
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import encoded_actions
from baselines.common.learner import Learner
from baselines.common.math_util import Tree
from baselines.common.models import Network, NetworkLike, build_network, flat_features
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.runners import Experience, RolloutRunner
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper
from baselines.common.training import Tally, Training, episode_columns, fit_variant, loop_for
from baselines.common.wrappers import Info

__all__ = ["AdversarialModel", "AdversarialRunner", "AdversarySettings", "Config", "Model", "Runner", "fit"]

# Of the discriminator's logit f, which is high on the expert's steps.
_REWARDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logit": lambda f: f,
    "positive": lambda f: np.logaddexp(0, f),
    "negative": lambda f: -np.logaddexp(0, -f),
}
WINDOW = 40  # episodes in the original's means
# On small tasks the policy outruns a slower discriminator, and its score goes up and down.
QUICK_ADVERSARY = {"d_stepsize": 1e-3, "d_step": 16}
_TRPO = trpo_mpi.Config.presets


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdversarySettings(DemonstrationSettings):
    """The settings of the discriminator and of its reward."""

    learned_reward: str = setting(
        "logit", "From the logit f: f itself, softplus(f) or −softplus(−f).", choices=list(_REWARDS)
    )
    absorbing: bool = setting(True, "Learn the value of termination, instead of taking it as 0.")
    g_step: int = setting(1, "Policy updates for each discriminator update.", minimum=1)
    d_step: int = setting(4, "Minibatches in a discriminator update.", minimum=1, maximum=1e6)
    d_stepsize: float = setting(3e-4, "Adam's learning rate for the discriminator.", minimum=0)
    adversary_hidden_size: int = setting(100, "Units in each of its two layers.", minimum=1)
    adversary_entcoeff: float = setting(1e-3, "The weight of its entropy bonus.")

    needs: ClassVar[Needs] = {"reward_scale clip_rewards": UNUSED}
    column_help: ClassVar[ColumnHelp] = {
        "learned_eprewmean": "The mean sum of the learned rewards in the last 40 episodes.",
        "adversary/*": "The discriminator's losses, accuracies and entropy.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.absorbing and getattr(self, "gamma", 0) == 1:
            raise UsageError("At gamma=1 an absorbing state has no finite value. Lower gamma, or set absorbing=False.")


class _Steps(NamedTuple):
    inputs: Inputs
    actions: np.ndarray  # within their bounds, from either side
    terminated: np.ndarray


class AdversarialModel(PolicyModel[Any]):
    """Adds the Learner `adversary`, which gives a logit for each step and the absorbing state."""

    def __init__(self, spaces: Spaces, config: Any, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        blank = Experience.blank(spaces)
        example = _Steps(blank.inputs, blank.actions, blank.terminated)
        self.adversary = Learner(self, "adversary", self._logits, self._adversary_loss, example)

    def learned_rewards(self, inputs: Inputs, actions: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Termination leads to a state that pays its reward for ever (Kostrikov et al. 2019)."""
        config = self.config
        logits = self.adversary(_Steps(inputs, actions, terminated))
        rewards, absorbed = map(_REWARDS[config.learned_reward], logits)
        return rewards + terminated * absorbed * config.gamma / (1 - config.gamma) if config.absorbing else rewards

    def _logits(self, steps: _Steps) -> tuple[Tensor, Tensor]:
        config = self.config  # the policy's network is used again, since a Keras model cannot be made inside a graph
        network = getattr(self.policy, "network", None) or build_network(config.network, config.network_kwargs)
        encoder = Network(flat_features) if network.name == "mlp" or network.state_size else network
        features, _ = self.policy.features(encoder, "encoder", steps.inputs)
        rows = tf.concat([features, encoded_actions(self.spaces, steps.actions)], axis=1)
        # The absorbing state is one more row, of zeros and a flag.
        flag = np.eye(1, rows.shape[1] + 1, rows.shape[1], np.float32)
        hidden = tf.concat([tf.pad(rows, [(0, 0), (0, 1)]), flag], axis=0)
        for layer in ("fc0", "fc1"):
            hidden = tf.tanh(fc(hidden, layer, self.config.adversary_hidden_size))
        logits = fc(hidden, "logit", 1, init_scale=0.1)[:, 0]
        return logits[:-1], logits[-1] + tf.zeros_like(logits[:-1])

    def _adversary_loss(self, logits_of: Callable[..., Tree], sides: tuple[_Steps, _Steps]) -> dict[str, Tensor]:
        """Cross-entropy, labelling the policy's steps 0 and the expert's 1, less an entropy bonus."""
        terms, entropy = {}, 0.0
        for label, (name, steps) in enumerate(zip(("generator", "expert"), sides, strict=True)):
            own, absorbed = (BernoulliPd(logits[:, None]) for logits in logits_of(steps))
            follows = tf.cast(steps.terminated, tf.float32) * self.config.absorbing
            terms[f"{name}_loss"] = own.neglogp(label) + follows * absorbed.neglogp(label)
            terms[f"{name}_acc"] = tf.cast(tf.equal(own.logits[:, 0] > 0, bool(label)), tf.float32)
            entropy += own.entropy() / 2
        loss = terms["generator_loss"] + terms["expert_loss"] - self.config.adversary_entcoeff * entropy
        return terms | {"loss": loss, "entropy": entropy}


class AdversarialRunner(RolloutRunner):
    """Trains the discriminator, and learns from its rewards. Logged scores stay the true ones."""

    model: AdversarialModel

    def __init__(self, stepper: Stepper, model: Any) -> None:
        super().__init__(stepper, model)  # type: ignore[call-arg]
        if self.config.absorbing and not self.config.bootstrap_timeouts:
            raise UsageError("absorbing needs bootstrap_timeouts, or time limits would count as terminal.")
        self.demonstrations = self.parts["demonstrations"] = RunDemonstrations.required(stepper, model.config)
        self.summary_lines = self.demonstrations.summary
        if self.summary_lines and self.demonstrations.steps.has_jpeg_images:
            raise UsageError(
                "Minari stored these images as JPEG, by which the discriminator would know them. "
                "Collect them again with jpeg_encoding=False or with baselines.record, or use bc."
            )
        self._draws = self.parts["draws"] = RandomStream(model.seed, "demonstrations", model.ranks.rank)
        self._running, self._returns = np.zeros(stepper.num_envs), list[float]()

    def experience_rewards(self, experience: Experience, infos: list[Info]) -> np.ndarray:
        config, demos, random = self.model.config, self.demonstrations.steps, self._draws.next()
        own = _Steps(experience.inputs, experience.actions, experience.terminated)
        rewards = self.model.learned_rewards(*own)
        self._add_to_returns(rewards, experience.dones)
        if self._draws.state() % config.g_step == 0:
            rows = demos.draw(len(rewards), random)
            expert = _Steps(Inputs(demos.inputs(rows).observations), demos.actions[rows], demos.terminated[rows])
            adversary, valid = self.model.adversary, experience.valid
            adversary.update((own, expert), config.d_stepsize, minibatches=config.d_step, valid=valid)
        return rewards

    def learned_score(self) -> float:
        """The mean sum of the learned rewards in the latest episodes of all ranks."""
        return float(np.mean(self._returns)) if self._returns else math.nan

    def state(self) -> dict[str, Tree]:
        return super().state() | {"learned_returns": self._returns}

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        self._returns = list(state["learned_returns"])

    def _add_to_returns(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        ranks, count, ended = self.model.ranks, len(self._running), list[tuple[int, float]]()
        for index, (own, ends) in enumerate(zip(rewards.reshape(count, -1), dones.reshape(count, -1), strict=True)):
            totals = self._running[index] + np.cumsum(own, dtype=np.float64)
            *sums, self._running[index] = np.diff([0, *totals[ends], totals[-1]]).tolist()
            ended += zip(np.flatnonzero(ends).tolist(), sums, strict=True)
        everyone = [each for own in ranks.gather(ended if ranks.weight else []) for each in own]
        self._returns = [*self._returns, *(total for _, total in sorted(everyone, key=lambda each: each[0]))][-WINDOW:]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(AdversarySettings, trpo_mpi.Config):
    """The settings of GAIL."""

    max_kl: float = 0.01
    cg_damping: float = 0.1
    gamma: float = 0.995
    lam: float = 0.97
    vf_iters: int = 5
    vf_stepsize: float = 1e-3
    normalize_observations: bool = True
    normalize_rewards: bool = True

    model_settings: ClassVar[tuple[str, ...]] = (*trpo_mpi.Config.model_settings, "adversary_hidden_size")
    search_space: ClassVar[SearchSpace] = {**trpo_mpi.Config.search_space, "d_stepsize": "log:5e-5..3e-3"}
    presets: ClassVar[Presets] = {
        **_TRPO,
        "mujoco": {"network": "mlp", "num_hidden": 100},
        "general": {**_TRPO["general"], **QUICK_ADVERSARY},
    }
    column_help: ClassVar[ColumnHelp] = {
        **trpo_mpi.Config.column_help,
        **AdversarySettings.column_help,
        "EpRewMean, EpLenMean": "The learned return and the length of the last 40 episodes.",
        "EpTrueRewMean": "The true score over those episodes.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.async_workers or self.prioritized_paths:
            raise UsageError("The discriminator needs plain batches. Drop async_workers and prioritized_paths.")


class Model(AdversarialModel, trpo_mpi.Model):  # type: ignore[misc]
    """TRPO's, with a discriminator."""


class Runner(AdversarialRunner, trpo_mpi.Runner):
    """TRPO's, with the discriminator's rewards."""


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Imitate `demonstrations`. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect a batch, reward it by the discriminator, train that, and take TRPO's step."""

    def columns(tally: Tally) -> dict[str, float]:
        scores = dict.fromkeys(("EpRewMean", "learned_eprewmean"), runner.learned_score())
        return {**episode_columns(WINDOW)(tally), **scores, "EpTrueRewMean": tally.mean_score(WINDOW)}

    for progress in run.updates(model, runner, columns):
        run.record(model.update(runner.run(progress), progress))
