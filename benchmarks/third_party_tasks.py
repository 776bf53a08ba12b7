"""Other people's environments, each under an id that needs no wrapper: pip install minatar popgym minigrid."""

import gymnasium


def minatar(game):
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


def space_invaders():
    return minatar("space_invaders")


def noisy_cart_pole():
    return gymnasium.make("popgym:popgym-NoisyPositionOnlyCartPoleEasy-v0")


def minigrid(task):
    """Without the text of its mission, which neither library reads."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make(f"MiniGrid-{task}-v0"))


def empty_room():
    return minigrid("Empty-Random-6x6")


TASKS = {
    "MinAtarSpaceInvaders-v0": space_invaders,
    "PopGymNoisyCartPole-v0": noisy_cart_pole,
    "MiniGridEmpty-v0": empty_room,
}
for name, make in TASKS.items():
    gymnasium.register(name, make, disable_env_checker=True)
