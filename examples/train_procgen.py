"""A script in the manner of OpenAI's train-procgen: odd ranks play unseen levels, and only test.

mpirun -np 2 python examples/train_procgen.py --log_dir=runs/coinrun    # needs the envpool extra
"""

import argparse

import envpool
import numpy as np
from gymnasium.spaces import Dict
from mpi4py import MPI

from baselines import logger
from baselines.common.models import build_impala_cnn
from baselines.common.vec_env import VecExtractDictObs, VecMonitor, VecNormalize
from baselines.ppo2 import ppo2


class ProcgenEnv:
    """The interface of the procgen package's class: a VecEnv in all but ancestry, with no terminal observations."""

    def __init__(self, num_envs, num_levels, seed):
        options = {"num_envs": num_envs, "num_levels": num_levels, "seed": seed, "channel_first": False}
        self.pool, self.num_envs = envpool.make_gymnasium("BigfishEasy-v0", **options), num_envs
        self.observation_space, self.action_space = Dict(rgb=self.pool.observation_space), self.pool.action_space

    def reset(self):
        return {"rgb": self.pool.reset()[0]}

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        frames, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        dones = terminated | truncated
        if dones.any():
            frames[dones] = self.pool.reset(np.flatnonzero(dones).astype(np.int32))[0]
        return {"rgb": frames}, rewards, dones, [{} for _ in dones]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log_dir", required=True)
    parser.add_argument("--timesteps_per_proc", type=int, default=25_000_000)
    parser.add_argument("--num_envs", type=int, default=64)
    parser.add_argument("--depths", type=int, nargs="+", default=[16, 32, 32])
    arguments = parser.parse_args()

    comm = MPI.COMM_WORLD
    is_test_worker = comm.Get_rank() % 2 == 1
    log_comm = comm.Split(int(is_test_worker), 0)
    formats = ["csv", "stdout"] if log_comm.Get_rank() == 0 else []
    logger.configure(dir=arguments.log_dir, format_strs=formats, comm=log_comm)

    venv = ProcgenEnv(arguments.num_envs, num_levels=0 if is_test_worker else 200, seed=10_000 * comm.Get_rank())
    venv = VecNormalize(VecMonitor(VecExtractDictObs(venv, "rgb"), filename=None, keep_buf=100), ob=False)
    ppo2.learn(
        env=venv,
        network=lambda x: build_impala_cnn(x, depths=arguments.depths, emb_size=256),
        total_timesteps=arguments.timesteps_per_proc,
        nsteps=256,
        nminibatches=8,
        noptepochs=3,
        gamma=0.999,
        lr=5e-4,
        ent_coef=0.01,
        log_interval=1,
        mpi_rank_weight=0 if is_test_worker else 1,
        clip_vf=True,
        comm=comm,
    )


if __name__ == "__main__":
    main()
