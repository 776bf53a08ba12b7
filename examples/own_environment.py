"""An environment of your own, with Dict observations and a metric that reaches every log.

python examples/own_environment.py
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from baselines import ppo2
from baselines.common.evaluation import evaluate


class Corridor(gymnasium.Env):
    """Walk to whichever end is named. Each step costs 0.1."""

    observation_space = Dict(position=Box(-5, 5, (1,)), goal=Discrete(2))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = 0, int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        self.position += 1 if action else -1
        arrived = self.position == (5 if self.goal else -5)
        info = {"is_success": arrived, "wrong_turns": action != self.goal}
        return self.observe(), arrived - 0.1, abs(self.position) == 5, False, info

    def observe(self):
        return {"position": np.float32([self.position]), "goal": self.goal}


if __name__ == "__main__":
    settings = {"num_env": 8, "nsteps": 64, "lr": 3e-3, "max_episode_steps": 50, "seed": 0}
    model = ppo2.fit("mlp", Corridor, total_timesteps=10_000, info_keywords=["sum:wrong_turns"], **settings)
    print("Mean score:", round(np.mean(evaluate(model, Corridor, deterministic=True)), 3))
