"""Other people's environments, each under an id that needs no wrapper: pip install minatar popgym minigrid."""

import gymnasium


def space_invaders():
    from minatar.gym import BaseEnv

    return BaseEnv("space_invaders", use_minimal_action_set=True)


def noisy_cart_pole():
    return gymnasium.make("popgym:popgym-NoisyPositionOnlyCartPoleEasy-v0")


def empty_room():
    """Without the text of its mission, which neither library reads."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-Empty-Random-6x6-v0"))


TASKS = {
    "MinAtarSpaceInvaders-v0": space_invaders,
    "PopGymNoisyCartPole-v0": noisy_cart_pole,
    "MiniGridEmpty-v0": empty_room,
}
for name, make in TASKS.items():
    gymnasium.register(name, make, disable_env_checker=True)
