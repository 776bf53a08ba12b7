"""Score Tianshou's discrete SAC on MountainCar, with the settings of our task preset.

Tianshou needs an older pandas than the other peers, so give it an environment of its own: pip install tianshou==2.1.0
"""

import math

import gymnasium
import numpy as np
import torch
from tianshou.algorithm.modelfree.discrete_sac import DiscreteSAC, DiscreteSACPolicy
from tianshou.algorithm.modelfree.sac import AutoAlpha
from tianshou.algorithm.optim import AdamOptimizerFactory, LRSchedulerFactoryLinear
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, VectorEnvNormObs
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic
from tianshou.utils.torch_utils import policy_within_training_step

STEPS, COPIES, TRAIN_FREQ, LEARNING_STARTS, ACTIONS = 150_000, 16, 8, 1000, 3


def environments(count, seed, *, training):
    made = DummyVectorEnv([lambda: gymnasium.make("MountainCar-v0")] * count)
    made.seed(seed)
    return VectorEnvNormObs(made, update_obs_rms=training)


def body():
    return Net(state_shape=2, hidden_sizes=(64, 64), norm_layer=torch.nn.LayerNorm)


def annealed_adam():
    schedule = LRSchedulerFactoryLinear(max_epochs=1, epoch_num_steps=STEPS, collection_step_num_env_steps=TRAIN_FREQ)
    return AdamOptimizerFactory(lr=1e-3).with_lr_scheduler_factory(schedule)


def score(seed):
    """The final policy's mean over 20 episodes of sampled actions."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    training, test = environments(COPIES, seed * COPIES, training=True), environments(1, 1_000_000, training=False)
    actor = DiscreteActor(preprocess_net=body(), action_shape=ACTIONS, softmax_output=False)
    policy = DiscreteSACPolicy(actor=actor, action_space=training.action_space[0], deterministic_eval=False)
    algorithm = DiscreteSAC(
        policy=policy,
        policy_optim=annealed_adam(),
        critic=DiscreteCritic(preprocess_net=body(), last_size=ACTIONS),
        critic2=DiscreteCritic(preprocess_net=body(), last_size=ACTIONS),
        critic_optim=annealed_adam(),
        alpha=AutoAlpha(0.12 * math.log(ACTIONS), math.log(0.003), AdamOptimizerFactory(lr=1e-2)),
        tau=0.02,
        gamma=0.99,
        n_step_return_horizon=5,
    )
    collector = Collector(algorithm, training, VectorReplayBuffer(100_000, COPIES))
    collector.reset()
    with policy_within_training_step(policy):
        for step in range(0, STEPS, COPIES):
            collector.collect(n_step=COPIES)
            for _ in range(COPIES // TRAIN_FREQ if step >= LEARNING_STARTS else 0):
                algorithm.update(collector.buffer, sample_size=128)
    test.set_obs_rms(training.get_obs_rms())
    return Collector(algorithm, test).collect(n_episode=20, reset_before_collect=True).returns.mean()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in range(3):
        print(f"seed {seed}: {score(seed):.0f}", flush=True)
