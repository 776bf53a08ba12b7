"""Dict and Tuple actions. `Strict` fails on any action that is outside its space, or masked."""

import functools

import gymnasium
import numpy as np
import optree
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo import ParallelEnv
from scipy import special, stats

from baselines import ippo, logger, ppo2
from baselines.common.demonstrations import read_demonstrations
from baselines.common.distributions import make_pdtype
from baselines.common.errors import UsageError
from baselines.common.evaluation import evaluate
from baselines.common.exporting import export
from baselines.common.graph import using_weights
from baselines.common.graph.engine import Engine
from baselines.common.graph.tensorflow import tf
from baselines.common.math_util import joined, take_rows
from baselines.common.policy_model import load
from baselines.common.recording import record
from baselines.common.spaces import Spaces
from baselines.common.tensor_env import TensorEnv
from tests.support.algorithms import IMITATORS, UNCOMPILED
from tests.support.plants import BOXES, EVERYTHING, Plant, Strict

pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input x")  # Gymnasium's, for a Box of one number
PPO2 = UNCOMPILED["ppo2"]
MASKED = functools.partial(Strict, masked=True)
SEEN = np.float32([[0.5, 0.1], [-0.5, 0.3]])
MASKS = [*map(Strict.mask_for, SEEN)]


def assert_same(found, wanted):
    optree.tree_map(lambda first, second: assert_allclose(first, second, rtol=1e-5, strict=True), found, wanted)


def test_the_joint_distribution_is_the_product_of_its_parts():
    pdtype = make_pdtype(Tuple([MultiBinary(1), Box(10, 30, (1,)), Discrete(3)]), rescale=True)
    first, second = np.float32([[0.3, -1.2, 0.5, -0.4, 1.1], [-0.7, 0.2, -0.1, 0.6, 0.4]])

    def build(first, second, noise):
        with using_weights({"pi/logstd": tf.math.log([[0.5]])}):
            p, q = (pdtype.from_outputs(each, tf.constant([True, False, True])) for each in (first, second))
        actions = p.sample(noise)
        return actions, p.logp(actions), p.entropy(), pdtype.pdfromflat(p.flatparam()).kl(q)

    noise = pdtype.noise(np.random.default_rng(0), 20_000)
    actions, logp, entropy, kl = Engine().function(build)(np.tile(first, (len(noise), 1)), second[None], noise)
    (choice, bit), (other_choice, other_bit) = (
        (special.softmax(each[[0, 2]]), special.softmax([0, each[4]])) for each in (first, second)
    )
    normal, (chosen, scaled, bits) = stats.norm(-0.4, 0.5), (actions - [0, 20, 0]).T / [[2], [10], [1]]
    assert set(chosen) == set(bits) == {0, 1}
    assert_allclose(
        [chosen.mean(), bits.mean(), scaled.mean(), scaled.std()], [choice[1], bit[1], -0.4, 0.5], atol=0.015
    )
    assert_allclose(logp, np.log(choice[chosen.astype(int)] * bit[bits.astype(int)] * normal.pdf(scaled)), atol=1e-4)
    assert_allclose(entropy, stats.entropy(choice) + stats.entropy(bit) + normal.entropy(), rtol=1e-5)
    assert_allclose(kl, stats.entropy(choice, other_choice) + stats.entropy(bit, other_bit) + 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        (Tuple([Discrete(2), Discrete(3, start=4)]), MultiDiscrete([2, 3], start=[0, 4])),
        (Tuple([Box(0, 1, ()), Box(5, 9, ())]), Box(np.float32([0, 5]), np.float32([1, 9]))),
    ],
)
def test_parts_of_one_kind_train_as_their_joined_space_does(parts, whole):
    class Paying(Strict):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward * (action[0] - action[1]), *rest

    first, second = (PPO2.briefly(lambda: Paying(each), rescale_actions=True) for each in (parts, whole))  # noqa: B023
    assert_array_equal(first.theta, second.theta)


def test_a_plant_is_learned_with_no_settings():
    model = ppo2.fit("mlp", Plant, total_timesteps=60_000, seed=0, plot_curves=False)
    seen = {"order": np.arange(12) % 3, "size": np.linspace(0.1, 0.9, 12, dtype=np.float32)}
    action, best = model.predict(seen, deterministic=True)[0], Plant.best(seen)
    assert_array_equal(action["mode"], best["mode"])
    assert_allclose(action["setpoint"], best["setpoint"].T, atol=5)  # the best ones span 48


@pytest.mark.parametrize("name", ["ppo1", "trpo_mpi", "a2c", "acktr", "ibac_sni", "random", "bc", "gail"])
def test_each_algorithm_sends_valid_actions_and_trains_every_part(name, tmp_path):
    settings = {}
    if name in IMITATORS:
        record(MASKED, tmp_path / "shown.npz", num_env=2, num_timesteps=10)
        settings = {"demonstrations": tmp_path / "shown.npz"}
    model = (UNCOMPILED | IMITATORS)[name].uncompiled.briefly(MASKED, num_env=2, **settings)
    assert EVERYTHING.contains(model.predict(SEEN[0], action_mask=MASKS[0])[0])
    if name != "random":
        assert model.parameters()["pi/b"].all() and model.parameters()["pi/logstd"].all()  # which start at zero


def test_the_random_agent_draws_the_ends_of_whole_numbers_as_often_as_the_rest():
    model = UNCOMPILED["random"].briefly(functools.partial(Strict, Tuple([Box(0, 1, ()), Box(0, 2, (), np.int64)])))
    share, whole = model.predict(np.zeros((3000, 2)))[0]
    assert_allclose(np.bincount(whole) / 3000, 1 / 3, atol=0.04)
    assert stats.kstest(share, "uniform").statistic < 0.05


def test_agents_with_a_replay_take_boxes_and_refuse_the_rest():
    model = UNCOMPILED["ddpg"].briefly(functools.partial(Strict, BOXES))
    action = model.predict(SEEN)[0]
    assert_allclose(model.q_values(SEEN, action), model.value(SEEN), atol=1e-5)
    for name in ("sac", "td3", "deepq", "sac_discrete", "acer"):
        with pytest.raises(UsageError, match="Use ppo2"):
            UNCOMPILED[name].briefly(Strict)


def test_memory_resuming_recording_and_both_exports(tmp_path):
    settings = {"nlstm": 4, "num_env": 2, "nminibatches": 2, "rescale_actions": True, "log_path": tmp_path / "run"}
    PPO2.briefly(MASKED, "lstm", **settings)
    PPO2.briefly(MASKED, "lstm", max_iters=4, resume=True, **settings)
    progress = logger.read_csv(tmp_path / "run/progress.csv")
    assert len(progress) == 4 and {"action_sigma/setpoint", "action_clipped/valves/1"} <= set(progress)

    model = load(tmp_path / "run")
    wanted, _ = model.predict(SEEN, deterministic=True, action_mask=MASKS)
    assert list(wanted) == list(EVERYTHING)
    record(MASKED, tmp_path / "played.npz", model=model, num_timesteps=3)
    assert np.load(tmp_path / "played.npz")["actions/setpoint"].shape == (3, 1, 1, 2)

    assert "action_valves_2 int64[N, 2]" in export(model, tmp_path / "policy.onnx")["policy.onnx"]  # it checks itself
    export(model, tmp_path / "policy")
    signatures = tf.saved_model.load(tmp_path / "policy").signatures
    masks = np.array([[1, 1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 0, 1, 1]], bool)
    feeds = {"observation": SEEN, "state": model.initial_state, "episode_start": [True] * 2, "action_mask": masks}
    found = {name: each.numpy() for name, each in signatures["serving_default"](**feeds).items()}
    valves = tuple(found[f"action_valves_{index}"] for index in range(3))
    assert_same({"mode": found["action_mode"], "setpoint": found["action_setpoint"], "valves": valves}, wanted)
    assert {int(signatures["sample"](seed=seed, **feeds)["action_mode"][0]) for seed in range(20)} == {-1, 0}

    with pytest.raises(UsageError, match="actions are Dict"):  # whose outputs would lie elsewhere
        evaluate(model, lambda: Strict(Dict(list(EVERYTHING.items())[::-1]), masked=True))


PAIR = Tuple([Discrete(2), Discrete(2)])
MIXED = Dict([("z", Discrete(2)), ("power", Box(0, 1)), ("a", Tuple([Box(0, 1), Discrete(2)]))])
LEFT, RIGHT = np.int8([1, 0]), np.int8([0, 1])


@pytest.mark.parametrize(
    ("space", "masks", "wanted"),
    [
        (MIXED, {"a": (None, RIGHT), "z": LEFT, "power": None}, [[1, 0, 0, 1]]),
        (MIXED, [1, 0, 0, 1], [[1, 0, 0, 1]]),
        (MIXED, [{"z": LEFT}, {"a": RIGHT}], [[1, 0, 1, 1], [1, 1, 0, 1]]),
        (MIXED, {"z": np.stack([LEFT, RIGHT])}, [[1, 0, 1, 1], [0, 1, 1, 1]]),
        (PAIR, (np.stack([LEFT, LEFT]), np.stack([RIGHT, LEFT])), [[1, 0, 0, 1], [1, 0, 1, 0]]),
        (PAIR, ((LEFT, LEFT), (RIGHT, None)), [[1, 0, 1, 0], [0, 1, 1, 1]]),
        (PAIR, (np.int8([1, 0, 1, 0]), np.int8([0, 1, 1, 0])), [[1, 0, 1, 0], [0, 1, 1, 0]]),
    ],
)
def test_masks_by_part_by_row_and_flat(space, masks, wanted):
    assert Spaces(Discrete(1), space).checked_masks(masks, len(wanted)).tolist() == wanted


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ({"zz": LEFT}, "has the part 'zz'"),
        ({"power": [1]}, "has the part 'power'"),
        ({"z": [1, 1, 1]}, "needs 2 entries"),
        ({"z": [0, 0]}, "allows no action"),
        (None, "needs 4 entries"),
    ],
)
def test_a_wrong_mask_is_refused(mask, cause):
    with pytest.raises(UsageError, match=cause):
        Spaces(Discrete(1), MIXED).checked_masks([mask], 1)


def test_a_mask_in_the_observation_is_matched_by_name():
    seen = Dict(action_mask=Dict(a=MultiBinary(2), z=MultiBinary(2)))
    assert Spaces(seen, MIXED).masks_in({"action_mask": {"a": RIGHT, "z": LEFT}}).tolist() == [[1, 0, 0, 1]]
    seen = Dict(action_mask=Dict(a=MultiBinary(2)))
    assert Spaces(seen, MIXED).masks_in({"action_mask": {"a": RIGHT}}).tolist() == [[1, 1, 0, 1]]


def test_masks_from_a_method_in_a_vector_that_resets_itself():
    class Asked(Strict):
        def observe(self):
            return super().observe()[0], {}

        def action_masks(self):
            return self.mask_for(self.seen)

    vector = gymnasium.vector.SyncVectorEnv([lambda: Asked(masked=True)] * 2, autoreset_mode="SameStep")
    assert UNCOMPILED["a2c"].briefly(vector).needs_action_mask


def test_demonstrations_by_part_or_by_step():
    spaces = Spaces(Strict.observation_space, EVERYTHING)
    steps = [EVERYTHING.sample() for _ in range(3)]
    parts, seen = joined(np.stack, steps), np.zeros((3, 2))
    for actions in (steps, parts):
        shown = read_demonstrations({"observations": seen, "actions": actions}, spaces)
        assert_same(spaces.valid_actions(shown.actions), parts)
    for actions, cause in [
        (np.zeros((3, 8)), "need the parts actions/valves/2, actions/mode"),
        (parts | {"mode": [0, 0, 2]}, "holds 2, which lies outside"),
        (parts | {"mode": take_rows(parts["mode"], slice(1))}, "a row for every step"),
    ]:
        with pytest.raises(UsageError, match=cause):
            read_demonstrations({"observations": seen, "actions": actions}, spaces)


class Twins(ParallelEnv):
    """Two `Strict`s, whose spaces are equal but for their order."""

    metadata, possible_agents = {}, ("a", "b")

    def __init__(self):
        self.envs = {"a": MASKED(), "b": MASKED(Dict(list(EVERYTHING.items())[::-1]))}

    def observation_space(self, agent):
        return Strict.observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = [*self.envs]
        return self.by_agent(env.reset(seed=seed) for env in self.envs.values())

    def step(self, actions):
        return self.by_agent(env.step(actions[agent]) for agent, env in self.envs.items())

    def by_agent(self, results):
        return tuple(dict(zip(self.agents, each, strict=True)) for each in zip(*results, strict=True))


def test_each_agent_of_a_team_has_its_own_structure_and_masks(tmp_path):
    model = ippo.fit("mlp", Twins, nsteps=16, num_env=2, max_iters=2, xla=False, share_parameters=True)
    actions, _ = model.predict({"a": SEEN[0], "b": SEEN[1]}, action_mask=dict(zip("ab", MASKS, strict=True)))
    assert all(map(EVERYTHING.contains, actions.values()))
    assert record(Twins, tmp_path / "random.npz", num_timesteps=12)["actions/b/valves/2"] == (12, 1, 2)


class Dial(TensorEnv):
    observation_space, action_space, max_episode_steps = Box(0, 1, (1,)), Plant.action_space, 5

    def reset(self, noise):
        return noise

    def step(self, state, action, noise):
        return noise, tf.cast(action["mode"], tf.float32) * action["setpoint"][:, 0] * state[:, 0], False


def test_the_compiled_loop_trains_as_the_ordinary_one_does(tmp_path):
    class EachStep:
        def on_step(self, run, transition):
            pass

    settings = {"nsteps": 8, "num_env": 2, "max_iters": 2, "seed": 0, "plot_curves": False}
    compiled, ordinary = (
        ppo2.fit("mlp", Dial, **settings, **own)
        for own in ({"log_path": tmp_path}, {"callbacks": [EachStep], "xla": False})
    )
    assert "Loop: compiled" in (tmp_path / "log.txt").read_text()
    assert_allclose(compiled.theta, ordinary.theta, atol=2e-4)
