"""d3rlpy's IQL on a log, with the scalers of its own reproduction. `offline` and `features` run this."""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
from d3rlpy.preprocessing import MinMaxActionScaler, ReturnBasedRewardScaler, StandardObservationScaler


def main(log, env_id, seed, steps):
    d3rlpy.seed(seed)
    data = d3rlpy.dataset.MDPDataset(*np.load(log).values())
    model = d3rlpy.algos.IQLConfig(
        observation_scaler=StandardObservationScaler(),
        action_scaler=MinMaxActionScaler(),
        reward_scaler=ReturnBasedRewardScaler(multiplier=1000.0),
    ).create()
    times = []
    options = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    model.fit(data, steps, steps, callback=lambda *_: times.append(time.perf_counter()), **options)

    env, total, episodes = gymnasium.make(env_id), 0.0, 20
    for episode in range(episodes):
        observation, is_over = env.reset(seed=episode)[0], False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(model.predict(observation[None])[0])
            total, is_over = total + float(reward), terminated or truncated
    print(json.dumps({"score": total / episodes, "rate": 1 / np.median(np.diff(times))}))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
