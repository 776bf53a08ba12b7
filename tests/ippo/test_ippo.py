"""Teams of agents."""

import json

import av
import gymnasium
import numpy as np
import optree
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete
from mpe2 import simple_spread_v4

import baselines
from baselines import evaluate, export, ippo, logger, mappo, ppo2, record, run
from baselines.common.environments import open_environment
from baselines.common.graph.tensorflow import tf
from baselines.common.settings.config import RunConfig
from baselines.common.stepper import Stepper
from baselines.common.training import fit_variant
from tests.support.teams import Duel, Shifts

SMALL = {"preset": "none", "seed": 0, "nsteps": 12, "num_env": 2, "max_iters": 2, "xla": False, "log_interval": 1}
LEARNING = {"num_env": 8, "max_iters": 30, "lr": "lambda f: 0.01 * f", "value_network": "copy"}


def train(env, **settings):
    return ippo.fit("mlp", env, **SMALL | settings)


def last_row(folder):
    return logger.read_csv(folder / "progress.csv").iloc[-1]


def test_agents_that_come_and_go_learn_the_values_of_their_own_endings(tmp_path):
    own = {"joiner": {"gamma": 0.75, "num_hidden": 8, "activation": "relu"}}
    model = train(Shifts, gamma=0.5, agent_settings=own, log_path=tmp_path, clip_vf=False, **LEARNING)
    values = model.value(Shifts().observe(Shifts.possible_agents))
    assert {agent: value[0] for agent, value in values.items()} == pytest.approx(
        {"stayer": 2, "leaver": 1, "joiner": 4}, abs=0.1
    )
    assert model.parameters()["joiner/pi/mlp_fc0/w"].shape == (3, 8)
    last = last_row(tmp_path)
    for agent, steps in {"stayer": 6, "leaver": 1, "joiner": 2}.items():
        assert [last[f"{agent}/{name}"] for name in ("eprewmean", "eplenmean", "episodes")] == [steps, steps, 480]
    assert last["eprewmean"] == 3 and last["stayer/policy_entropy"] <= np.log(2) + 1e-6


def test_a_time_limit_on_the_team_keeps_each_agents_future():
    model = train(Shifts, gamma=0.5, max_episode_steps=1, agents_to_optimize=["stayer"], clip_vf=False, **LEARNING)
    assert model.value({"stayer": [1.0]})["stayer"] == pytest.approx([2], abs=0.1)


def test_frozen_agents_stay_as_they_were_loaded_and_the_others_win(tmp_path):
    start = train(Duel, seed=1, normalize_observations=True, value_network="copy", save_path=tmp_path / "start")
    settings = {"agents_to_optimize": ["red_*"], "agent_paths": {"blue_0": str(tmp_path / "start")}}
    model = train(
        Duel, log_path=tmp_path / "run", normalize_observations=True, **LEARNING | settings | {"max_iters": 8}
    )
    np.testing.assert_array_equal(model.agents["blue_0"].theta, start.agents["blue_0"].theta)
    last = last_row(tmp_path / "run")
    assert min(last["red_0/win_rate"], last["red_1/win_rate"]) > 0.9 and 0.3 < last["blue_0/win_rate"] < 0.7
    assert last["blue_0/eprewmean"] == pytest.approx(2 * last["blue_0/win_rate"] - 1)
    assert (last["blue_0/eprewmin"], last["blue_0/eprewmax"], last["red_0/eprewmedian"]) == (-1, 1, 1)
    assert last["red_0/gradient_steps"] == 16 and "blue_0/approxkl" not in last

    loaded = baselines.load(tmp_path / "run")
    assert loaded.predict({"red_0": 1, "red_1": 0}, deterministic=True) == ({"red_0": 1, "red_1": 0}, None)
    np.testing.assert_equal(loaded.parameters(), model.parameters())
    with pytest.raises(KeyError, match="green"):
        loaded.predict({"green": 0})


def test_sharing_agents_cannot_load_two_sets_of_weights_and_a_schedule_does_not_stop_loading(tmp_path):
    own = {"red_0": {"lr": lambda remaining: 1e-3}}
    model = train(Duel, max_iters=0, total_timesteps=0, agent_settings=own, save_path=tmp_path / "team")
    np.testing.assert_array_equal(baselines.load(tmp_path / "team").theta, model.theta)
    with pytest.raises(ValueError, match="agent_paths gives them two sets"):
        train(Duel, share_parameters=True, agent_paths={"*": str(tmp_path / "team")})


def test_a_frozen_agents_statistics_stay_too():
    model = train(Shifts, agents_to_optimize=["stayer"], normalize_observations=True)
    counts = {name: each.observation_normalizer.state()["parts"]["0"]["count"] for name, each in model.agents.items()}
    assert counts == pytest.approx({"stayer": 48, "leaver": 0, "joiner": 0}, abs=0.01)


def test_agents_start_apart_unless_they_share_parameters():
    apart = train(Duel, total_timesteps=0, max_iters=0)
    assert len({learner.theta.tobytes() for learner in apart.agents.values()}) == 3
    shared = train(Duel, share_parameters=True, agent_settings={"blue_0": {"lr": 0}}, **LEARNING | {"max_iters": 4})
    assert shared.agents["red_0"] is shared.agents["red_1"] is not shared.agents["blue_0"]
    assert list(shared.predict({"red_1": [0, 1]}, deterministic=True)[0]["red_1"]) == [0, 1]


@pytest.mark.parametrize(("obeyed", "actions"), [(True, {1}), (False, {0, 1})])
def test_a_mask_in_the_observation_holds_after_training_too(obeyed, actions):
    class MaskedDuel(Duel):
        def observation_space(self, agent):
            return Dict(cue=super().observation_space(agent), action_mask=MultiBinary(2))

        def reset(self, seed=None, options=None):
            cues, infos = super().reset(seed)
            return {agent: {"cue": cue, "action_mask": np.int8([0, 1])} for agent, cue in cues.items()}, infos

    model = train(lambda: MaskedDuel(["red_0"]), action_masks=obeyed, total_timesteps=0, max_iters=0)
    seen = {"red_0": {"cue": np.zeros(64, int), "action_mask": np.int8([[0, 1]] * 64)}}
    assert set(model.predict(seen)[0]["red_0"]) == set(model.step(seen)["red_0"][0]) == actions


def test_a_team_of_one_is_ppo2():
    class Alone(gymnasium.Env):
        observation_space, action_space = Duel().observation_space(""), Duel().action_space("")

        def __init__(self):
            self.duel = Duel(["only"])

        def reset(self, *, seed=None, options=None):
            return self.duel.reset(seed)[0]["only"], {}

        def step(self, action):
            return *(part["only"] for part in self.duel.step({"only": action})[:4]), {}

    settings = SMALL | {"noptepochs": 2, "nminibatches": 1, "optimizer": "sgd", "lr": 0.1}
    single = ppo2.fit("mlp", Alone, **settings | {"total_timesteps": 0, "max_iters": 0})
    start = [type("Start", (), {"on_start": lambda _, run: setattr(run.model, "theta", single.theta)})]
    team = ippo.fit("mlp", lambda: Duel(["only"]), callbacks=start, **settings)
    np.testing.assert_allclose(team.theta, ppo2.fit("mlp", Alone, **settings).theta, atol=1e-6)
    assert np.abs(team.theta - single.theta).max() > 0.01


def test_a_stopped_team_resumes_as_if_it_had_not_stopped(tmp_path):
    def interrupt(run):
        if run.tally.updates == 2:
            raise KeyboardInterrupt

    settings = {"max_iters": 3, "lr": "lambda f: 1e-3 * f", "normalize_observations": True, "resume": True}
    whole = train(Shifts, log_path=tmp_path / "whole", num_workers=2, **settings)
    with pytest.raises(KeyboardInterrupt):
        train(Shifts, log_path=tmp_path / "parts", callbacks=[interrupt], **settings)
    resumed = train(Shifts, log_path=tmp_path / "parts", **settings)
    for first, second in zip(resumed.learners, whole.learners, strict=True):
        np.testing.assert_equal(*(optree.tree_leaves(each.state()["model"]) for each in (first, second)))
    assert last_row(tmp_path / "parts")["joiner/episodes"] == 12


def test_the_commands_serve_a_real_mpe_team(tmp_path, capsys):
    env, folder = "--env=mpe2.simple_spread_v4", tmp_path / "run"
    flags = ["--nsteps=25", "--num_env=2", "--max_iters=1", "--xla=False", "--eval_interval=1", "--eval_episodes=1"]
    flags += ["--env_kwargs.continuous_actions", "--save_video_interval=99", "--log_formats=csv,tensorboard"]
    model = run.main(["--alg=ippo", env, *flags, f"--log_path={folder}"])
    last = last_row(folder)
    assert last["eprewmean"] == pytest.approx(np.mean([last[f"agent_{index}/eprewmean"] for index in range(3)]))
    assert logger.read_tb(str(folder / "tb"))["agent_0/eprewmean"].iloc[-1] == pytest.approx(last["agent_0/eprewmean"])
    assert av.open(str(next(folder.glob("videos/*.mp4")))).streams.video[0].frames > 20

    capsys.readouterr()
    evaluate.main([str(folder), "--episodes=1", "--seed=3", "--deterministic", "--json"])
    report, by_hand, totals = (
        json.loads(capsys.readouterr().out),
        simple_spread_v4.parallel_env(continuous_actions=True),
        {},
    )
    observations = first = by_hand.reset(seed=3)[0]
    while by_hand.agents:
        observations, rewards, *_ = by_hand.step(model.predict(observations, deterministic=True)[0])
        totals = {agent: totals.get(agent, 0) + reward for agent, reward in rewards.items()}
    assert report["agents"] == pytest.approx(totals)

    export.main([str(folder), f"--out={tmp_path / 'export'}"])
    exported = tf.saved_model.load(str(tmp_path / "export/agent_1"))
    action = exported.signatures["serving_default"](observation=first["agent_1"][None])["action"][0]
    np.testing.assert_allclose(action, model.predict(first, deterministic=True)[0]["agent_1"], atol=1e-6)
    for source in (env, f"--load_path={folder}"):
        record.main([source, "--num_env=2", "--num_timesteps=3", f"--out={tmp_path / 'steps.npz'}", "--overwrite"])
        steps = np.load(tmp_path / "steps.npz")
        assert steps["actions/agent_2"].shape[:2] == steps["rewards/agent_2"].shape == (3, 2)


@pytest.mark.parametrize(
    ("module", "env", "settings", "cause"),
    [
        (ippo, simple_spread_v4.env(), {}, "turn-based"),
        (ippo, simple_spread_v4.env, {}, "turn-based"),
        (ippo, "mpe2.simple_spred_v4", {}, "Cannot import"),
        (ippo, "CartPole-v1", {}, "For one agent or a turn-based game, use ppo2"),
        (ppo2, "mpe2.simple_spread_v4", {}, "Use ippo"),
        (baselines.deepq, Duel(), {}, "Use ippo"),
        (ippo, Duel(), {"agents_to_optimize": ["red0"]}, "no agent with 'red0'"),
        (ippo, Duel, {"agent_settings": {"green": {}}}, "They are blue_0, red_0, red_1"),
        (ippo, Duel, {"agent_settings": {"red_0": {"nsteps": 3}}}, "belongs to the whole run"),
        (ippo, Duel, {"agent_settings": {"red_0": {"lrr": 3}}}, "Did you mean lr"),
        (ippo, Duel, {"frame_skip": 2}, "Wrap the ParallelEnv"),
    ],
)
def test_mistakes_are_named(module, env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        module.fit(None, env, total_timesteps=0, **settings)


class Choosy(Duel):
    """Only the second option of each choice is allowed."""

    def __init__(self, in_observation=False):
        super().__init__(["one"])
        self.in_observation = in_observation

    def observation_space(self, agent):
        return Dict(action_mask=MultiBinary(5)) if self.in_observation else super().observation_space(agent)

    def action_space(self, agent):
        return MultiDiscrete([2, 3])

    def reset(self, seed=None, options=None):
        self.agents = ["one"]
        if self.in_observation:
            return {"one": {"action_mask": np.int8([0, 1, 0, 1, 0])}}, {}
        return {"one": 0}, {"one": {"action_mask": (np.int8([0, 1]), np.int8([0, 1, 0]))}}

    def step(self, actions):
        assert actions["one"].tolist() == [1, 1], "masked"
        self.agents = []
        return {}, {"one": 1.0}, {"one": True}, {"one": False}, {}


def test_multidiscrete_masks_are_obeyed_and_predict_needs_them(tmp_path):
    observed = train(Choosy, env_kwargs={"in_observation": True})
    assert observed.predict(Choosy(True).reset()[0])[0]["one"].tolist() == [1, 1]
    train(Choosy, save_path=tmp_path / "model")
    informed = baselines.load(tmp_path / "model")
    assert informed.predict({"one": 0}, action_mask={"one": [0, 1, 0, 1, 0]})[0]["one"].tolist() == [1, 1]
    with pytest.raises(ValueError, match="learned with action masks"):
        informed.predict({"one": 0})


class Lingering(Duel):
    """Ended agents stay in `agents`. "early" ends at once, and at the end of the third step each agent wins 10."""

    def __init__(self):
        super().__init__(["early", "late"])

    def reset(self, seed=None, options=None):
        self.time = 0
        return super().reset(seed)

    def step(self, actions):
        assert set(actions) == ({"late"} if self.time else {"early", "late"})
        self.time += 1
        ended = {agent: agent == "early" or self.time == 3 for agent in actions}
        return self.cues, dict.fromkeys(self.agents, 10.0 * (self.time == 3)), ended, dict.fromkeys(actions, False), {}


def test_an_ended_agent_stays_ended_and_still_gets_its_late_reward(tmp_path):
    batches = []

    class Keeping(ippo.Runner):
        def _steps_of(self, agent, *others):
            batches.append(steps := super()._steps_of(agent, *others))
            return steps

    fit_variant(ippo.Config, ippo.Model, Keeping, "mlp", Lingering, SMALL | {"log_path": tmp_path, "gamma": 0.5})
    row = last_row(tmp_path)
    assert [row[name] for name in ("eprewmean", "eplenmean", "early/eprewmean", "early/eplenmean")] == [10, 3, 10, 1]
    assert set(batches[0].rewards[batches[0].valid]) == {10 * 0.5**2}


class Weather(Duel):
    """Three steps until a time-out. Each pays its weather, 0 or 1, which only `state` shows, and which then changes."""

    def reset(self, seed=None, options=None):
        seen, self.time = super().reset(seed), 0
        self.weather = self.cues["red_0"]
        return dict.fromkeys(self.agents, 0), seen[1]

    def state(self):
        return np.float32([self.weather])

    def step(self, actions):
        rewards, self.weather, self.time = dict.fromkeys(actions, self.weather), 1 - self.weather, self.time + 1
        self.agents = self.agents if self.time < 3 else []
        return (
            dict.fromkeys(actions, 0),
            rewards,
            dict.fromkeys(actions, False),
            dict.fromkeys(actions, self.time == 3),
            {},
        )


def test_a_central_critic_reads_the_state_also_at_a_time_out_and_acting_needs_none(tmp_path):
    settings = SMALL | LEARNING | {"gamma": 0.5, "clip_vf": False, "log_path": tmp_path}
    model = mappo.fit("mlp", Weather, **settings)
    (critic,) = model.critics.values()
    views = {"state": {"state": np.float32([[0], [1]])}, "own": np.zeros(2, int), "agent": np.array([0, 2])}
    assert critic.value(views) == pytest.approx([2 / 3, 4 / 3], abs=0.03)  # V = r + V′/2
    last = last_row(tmp_path)
    assert last["red_0/central_explained_variance"] > 0.99 > 0.1 > last["red_0/explained_variance"]
    loaded = baselines.load(tmp_path)
    assert loaded.predict({"red_0": 0}, deterministic=True) == model.predict({"red_0": 0}, deterministic=True)
    loaded.save(tmp_path / "again")
    again = mappo.fit(None, Weather, load_path=tmp_path / "again", total_timesteps=0)
    np.testing.assert_array_equal(again.critics[0].theta, critic.theta)


def test_without_a_state_the_critic_reads_all_observations_and_resumes(tmp_path):
    settings = {"central_critic": True, "normalize_observations": True, "resume": True}
    whole = train(Shifts, log_path=tmp_path / "whole", num_workers=2, **settings)
    train(Shifts, log_path=tmp_path / "parts", **settings | {"max_iters": 1})
    resumed = train(Shifts, log_path=tmp_path / "parts", **settings)
    assert set(whole.critics[0].spaces.observation["state"]) == set(Shifts.possible_agents)
    for pair in zip(*([*each.learners, *each.critics.values()] for each in (whole, resumed)), strict=True):
        np.testing.assert_equal(*(optree.tree_leaves(each.state()["model"]) for each in pair))


class Secret(Duel):
    """Each agent must name at its third step the cue that it saw at its first. "late" joins a step after the start."""

    def __init__(self):
        super().__init__(["early", "late"])

    def observation_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.time, self.agents = 0, ["early"]
        return {"early": self.cues["early"]}, {}

    def step(self, actions):
        self.time += 1
        done = {agent: self.time == 3 + (agent == "late") for agent in self.possible_agents}
        rewards = {agent: float(done[agent] and action == self.cues[agent]) for agent, action in actions.items()}
        self.agents = self.possible_agents[max(0, self.time - 2) :]
        seen = {"early": 2, "late": self.cues["late"] if self.time == 1 else 2}
        return seen, rewards, done, dict.fromkeys(done, False), {}


def test_a_team_remembers_and_an_agent_joins_with_an_empty_memory():
    states = []
    watch = type("Watch", (), {"on_step": lambda _, run, step: states.append(run._runner._actor.inputs())})
    settings = SMALL | LEARNING | {"nlstm": 8, "value_network": None, "max_iters": 40, "xla": None}
    model = mappo.fit("lstm", Secret, callbacks=[watch], **settings)
    joins = [bool(model.inputs_of("late", states[step]).episode_starts[0]) for step in (0, 1, 2, 4)]
    assert joins == [True, False, False, True]
    for cues in ({"early": 0, "late": 1}, {"early": 1, "late": 0}):
        state = None
        for seen in (cues, dict.fromkeys(cues, 2), dict.fromkeys(cues, 2)):
            actions, state = model.predict(seen, state, deterministic=True)
        assert actions == cues


def test_an_agent_that_joins_late_may_observe_categories_that_leave_out_zero():
    class Numbered(Shifts):
        def observation_space(self, agent):
            return Discrete(9, start=1)

        def observe(self, agents):
            return dict.fromkeys(agents, 5)

    stepper = Stepper(open_environment(Numbered, RunConfig(), seed=0, cores=1).venv, RunConfig())
    stepper.reset()
    assert stepper.observations["joiner"]["observation"] == 1 and not stepper.observations["joiner"]["present"]
