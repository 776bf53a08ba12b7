"""A setting changes the run, or is refused. Defaults fit themselves to what the user has fixed."""

import dataclasses
import os

import gymnasium
import numpy as np
import optree
import pytest
from gymnasium.spaces import Box, MultiBinary

from baselines import a2c, acer, ppo2, sac, td3
from baselines.common._resolution import resolve
from baselines.common.errors import UsageError
from baselines.common.settings.fields import describe, field_names
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from tests.support.algorithms import WITH_IMITATORS
from tests.support.probes import Drift

# Another value for each setting whose default does not suggest one, or that acts only at an extreme.
OTHER = {
    **dict.fromkeys(("max_grad_norm", "grad_norm_clipping", "kfac_clip", "td_clip", "target_kl", "delta"), 1e-9),
    **dict.fromkeys(("clip_param", "target_noise_clip", "desired_kl", "c"), 1e-6),
    **dict.fromkeys(("frame_skip", "frame_stack", "num_env", "kfac_convolution_rows", "demonstrated_episodes"), 2),
    **dict.fromkeys(("max_episode_steps", "prioritized_replay_beta_iters", "nb_rollout_steps", "nb_train_steps"), 3),
    **dict.fromkeys(("tau", "target_entropy", "entropy_decay_time", "exploration_initial_eps"), 0.3),
    **dict.fromkeys(("compute_reward", "compute_terminated"), "operator:add"),
    **dict.fromkeys(("frame_size", "noop_max", "num_levels", "start_level"), 8),
    **dict.fromkeys(("grayscale", "episodic_life", "fire_reset", "clip_rewards", "paint_vel_info"), True),
    "distribution_mode": "hard",
    "value_network": "mlp",
    "opponent": "random",
    **dict.fromkeys(("exploration_steps", "renormalization_starts"), 1),
    "hiddens": (3,),
    "noise_type": "ou_0.7",
    "polyak": 0.3,
    "buffer_size": 24,
    "replay_start": 55,
    "validation_share": 0.7,
    **dict.fromkeys(("optim_batchsize", "max_batch_steps", "cg_iters"), 1),
    "gradient_steps": 30,
    "learning_starts": 20,
    **dict.fromkeys(("exploration_final_eps", "exploration_fraction"), 0.9),
    "batch_size": 3,
}
# These choose among things, or act on what `Drift` does not have: images, bounds, masks, costs.
TESTED_ELSEWHERE = {
    *("network", "network_kwargs", "preset", "env_kwargs", "env_type", "wrappers", "comm", "resume", "log_path"),
    *("scale_images", "rescale_actions", "action_masks", "kfac_convolution_rows"),
    *("cost_limit", "cost_scale", "cost_gamma"),
}
# They act only in a rare event, such as a rejected step, or on how the same result is computed.
RARELY_ACTING = {"backtrack_ratio", "max_backtracks", "line_search", "min_improvement"}


def other_value(config, name):
    value, description = getattr(config, name), describe(type(config), name)
    if name in OTHER:
        return OTHER[name]
    if description.choices:
        return next(choice for choice in reversed(description.choices) if choice != value)
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else 0.6 * value or 0.3


def settings_to_try(algorithm):
    """Those that no algorithm before it has. With `make test-all`, all of them."""
    config_class, earlier = algorithm.module.Config, []
    for other in WITH_IMITATORS.values():
        if other.name == algorithm.name:
            break
        earlier.append(other.module.Config)
    for name in field_names(config_class):
        description = describe(config_class, name)
        is_new = name == "reward_scale" or all(describe(other, name) is not description for other in earlier)
        if not (description.may_change or name in TESTED_ELSEWHERE | RARELY_ACTING):
            yield from [name] if is_new or os.environ.get("BASELINES_ALL_TESTS") else []


@pytest.mark.parametrize("algorithm", [each for each in WITH_IMITATORS.values() if each.learns], ids=lambda x: x.name)
def test_each_setting_changes_the_run_or_is_refused(algorithm):
    # A value is clipped only by a narrow range, and the target network chooses otherwise only after large steps.
    sensitive = {"ppo2": {"cliprange": 1e-3}, "ibac_sni": {"cliprange": 1e-3}, "deepq": {"lr": 0.1}}.get(
        algorithm.name, {}
    )
    space = Box(-2, 2, (2,)) if "Box" in algorithm.action_kinds and algorithm.name not in ("bc", "gail") else None
    tried = list(settings_to_try(algorithm))
    algorithm = dataclasses.replace(algorithm.uncompiled, unused=tuple(set(algorithm.unused) - set(tried)))

    def outcome(**changed):
        with algorithm.briefly(
            lambda: Drift(space), num_hidden=4, max_iters=4, verbose=0, **sensitive | changed
        ) as model:
            return model.config, optree.tree_leaves(model.state()["model"]), model.history["eprewmean"].tolist()

    config, *usual = outcome()
    silent = []
    for name in tried:
        try:
            _, *changed = outcome(**{name: other_value(config, name)})
        except UsageError:
            continue
        if changed[1] == usual[1] and len(changed[0]) == len(usual[0]):
            silent += [name] * all(map(np.array_equal, changed[0], usual[0]))
    assert not silent, " ".join(silent)


def test_a_presets_setting_without_effect_is_not_recorded_as_if_it_had_one():
    assert a2c.fit(None, lambda: Drift(MultiBinary(2)), total_timesteps=0).config.initial_deviation == 1
    assert a2c.fit(None, lambda: Drift(Box(-1, 1, (2,))), total_timesteps=0).config.initial_deviation == 0.6
    with pytest.raises(ValueError, match="initial_deviation has no effect without a Box"):
        ppo2.fit(None, Drift, total_timesteps=0, initial_deviation=0.6)


@pytest.mark.parametrize("budget", [{"total_timesteps": 450}, {"max_iters": 4}])
def test_a_default_warm_up_fits_the_budget_and_a_given_one_must_end(budget):
    small = {"num_hidden": 4, "batch_size": 4, "xla": False, "train_freq": 50}
    model = td3.fit(None, "Hopper-v5", **small | budget)
    assert (model.config.learning_starts, model.gradient_steps) == (200, 4)
    with pytest.raises(ValueError, match=r"learning_starts=400 .* before the first gradient step"):
        td3.fit(None, "Hopper-v5", learning_starts=400, **small | budget)


def test_the_hint_for_a_learning_rate_names_all_of_them():
    with pytest.raises(TypeError, match=r"alpha_lr.* policy_lr .* lr "):
        sac.fit(None, "Pendulum-v1", learning_rate=1e-3)


@pytest.mark.parametrize(
    ("make", "settings", "expected"),
    [
        (lambda: Drift, {}, {"num_env": 8, "normalize_observations": True, "nminibatches": 8}),
        (Drift, {}, {"num_env": 1, "normalize_rewards": True}),
        (lambda: gymnasium.make("Hopper-v5"), {}, {"normalize_observations": True, "rescale_actions": True}),
        (lambda: DummyVecEnv([Drift] * 3), {}, {"num_env": 3}),
        (
            lambda: VecNormalize(DummyVecEnv([Drift]), ret=False),
            {},
            {"normalize_observations": False, "normalize_rewards": True},
        ),
        (
            lambda: Drift,
            {"wrappers": [gymnasium.wrappers.NormalizeReward]},
            {"normalize_observations": True, "normalize_rewards": False},
        ),
        (Drift, {"nsteps": 9}, {"nminibatches": 4}),
    ],
)
def test_general_is_the_default_and_yields_to_what_the_caller_has_fixed(make, settings, expected):
    config = ppo2.fit(None, make(), total_timesteps=0, **settings).config
    assert config.preset == "general" and {name: getattr(config, name) for name in expected} == expected


def test_general_yields_to_a_given_setting_and_to_a_subclasss_defaults():
    assert resolve(acer.Config, None, Drift, {"replay_start": 8000}).buffer_size == acer.Config.buffer_size

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(ppo2.Config):
        num_env: int = 3
        lr: float = 0.1

    config = resolve(Config, None, Drift, {})
    assert (config.num_env, config.lr, config.nsteps) == (3, 0.1, 256)
    # The narrower types refuse neither a preset's schedule nor an evaluation's own number of copies.
    assert dataclasses.replace(resolve(Config, None, "Hopper-v5", {}), num_env=None).rates(0.5)["lr"] == 1.5e-4


def test_neighbouring_seeds_share_no_stream_except_under_learn():
    class Seeded(Drift):
        def __init__(self):
            super().__init__()
            seen.append(np.random.random())

        def reset(self, *, seed=None, options=None):
            seen.append(seed)
            return super().reset(seed=seed)

    seen = []
    for seed in (0, 1):
        ppo2.fit("mlp", Seeded, num_env=8, seed=seed, total_timesteps=0)
    assert len(set(seen)) == 32
    seen = []
    ppo2.learn(network="mlp", env=Seeded, num_env=3, seed=5, total_timesteps=0)
    assert seen[3:] == [5, 6, 7]
