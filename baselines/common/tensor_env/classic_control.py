"""Five of Gymnasium's classic tasks, under its ids after "tensor/"."""

import functools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.tensor_env import TensorEnv

NAMESPACE = "tensor/"


def _within(*limits: float) -> Box:
    high = np.array(limits, np.float32)
    return Box(-high, high)


def _wrapped(angle: Tensor) -> Tensor:
    return (angle + math.pi) % (2 * math.pi) - math.pi


@functools.cache
def _painter(env_id: str) -> Any:
    return gymnasium.make(env_id, render_mode="rgb_array").unwrapped


class _Classic(TensorEnv):
    """Its state is Gymnasium's, so Gymnasium can draw it."""

    twin: str

    def render(self, state: np.ndarray) -> np.ndarray:
        painter = _painter(self.twin)
        painter.state, painter.last_u = state, None
        return painter.render()


class CartPole(_Classic):
    """Balance a pole on a cart (Barto et al. 1983). The state is x, θ and their rates."""

    twin, max_episode_steps, noise_size, render_fps = "CartPole-v1", 500, 4, 50
    _TRACK, _FALLEN = 2.4, math.radians(12)
    observation_space = _within(2 * _TRACK, np.inf, 2 * _FALLEN, np.inf)
    action_space = Discrete(2)

    def reset(self, noise: Tensor) -> Tensor:
        return 0.1 * noise - 0.05

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gravity, pole_mass, mass, half_length, seconds = 9.8, 0.1, 1.1, 0.5, 0.02
        _, speed, angle, spin = tf.unstack(state, axis=1)
        force, sin, cos = 20 * tf.cast(action, tf.float32) - 10, tf.sin(angle), tf.cos(angle)
        push = (force + pole_mass * half_length * spin * spin * sin) / mass
        turning = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos * cos / mass))
        acceleration = push - pole_mass * half_length * turning * cos / mass
        state += seconds * tf.stack([speed, acceleration, spin, turning], axis=1)
        return state, 1.0, (tf.abs(state[:, 0]) > self._TRACK) | (tf.abs(state[:, 2]) > self._FALLEN)


class Acrobot(_Classic):
    """Swing two links up (Sutton and Barto 1998). The state is two angles and their rates."""

    twin, max_episode_steps, noise_size, render_fps = "Acrobot-v1", 500, 4, 15
    _FASTEST = np.array([4 * math.pi, 9 * math.pi], np.float32)
    observation_space = _within(1, 1, 1, 1, *_FASTEST)
    action_space = Discrete(3)

    def reset(self, noise: Tensor) -> Tensor:
        return 0.2 * noise - 0.1

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rates, seconds = functools.partial(self._rates, tf.cast(action, tf.float32) - 1), 0.2
        k1 = rates(state)  # Runge and Kutta's classic step
        k2 = rates(state + seconds / 2 * k1)
        k3 = rates(state + seconds / 2 * k2)
        state += seconds / 6 * (k1 + 2 * k2 + 2 * k3 + rates(state + seconds * k3))
        state = tf.concat([_wrapped(state[:, :2]), tf.clip_by_value(state[:, 2:], -self._FASTEST, self._FASTEST)], 1)
        is_high = -tf.cos(state[:, 0]) - tf.cos(state[:, 0] + state[:, 1]) > 1
        return state, tf.cast(is_high, tf.float32) - 1, is_high

    def observe(self, state: Tensor) -> Tensor:
        upper, lower, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], axis=1)

    def _rates(self, torque: Tensor, state: Tensor) -> Tensor:
        """Each link's mass, length and inertia is 1, and its centre of mass is halfway along."""
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=1)
        gravity, sin, cos = 9.8, tf.sin(lower), tf.cos(lower)
        d1, d2 = 3.5 + cos, 1.25 + 0.5 * cos
        phi2 = 0.5 * gravity * tf.sin(upper + lower)
        phi1 = 1.5 * gravity * tf.sin(upper) - (0.5 * lower_spin + upper_spin) * lower_spin * sin + phi2
        lower_turning = (torque + d2 / d1 * phi1 - 0.5 * upper_spin * upper_spin * sin - phi2) / (1.25 - d2 * d2 / d1)
        return tf.stack([upper_spin, lower_spin, -(d2 * lower_turning + phi1) / d1, lower_turning], axis=1)


class Pendulum(_Classic):
    """Swing a rod up and hold it there. The state is its angle from the top, and the rate of that."""

    twin, max_episode_steps, noise_size = "Pendulum-v1", 200, 2
    observation_space = _within(1, 1, 8)
    action_space = _within(2)

    def __init__(self, g: float = 10.0) -> None:
        self._gravity = g

    def reset(self, noise: Tensor) -> Tensor:
        return (2 * noise - 1) * [math.pi, 1]

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (angle, spin), torque, seconds = tf.unstack(state, axis=1), tf.clip_by_value(action[:, 0], -2, 2), 0.05
        cost = tf.square(_wrapped(angle)) + 0.1 * spin * spin + 0.001 * torque * torque
        spin = tf.clip_by_value(spin + seconds * (1.5 * self._gravity * tf.sin(angle) + 3 * torque), -8, 8)
        return tf.stack([angle + seconds * spin, spin], axis=1), -cost, False

    def observe(self, state: Tensor) -> Tensor:
        return tf.stack([tf.cos(state[:, 0]), tf.sin(state[:, 0]), state[:, 1]], axis=1)


class MountainCar(_Classic):
    """Rock a weak car out of a valley (Moore 1990). The state is its position and its speed."""

    twin, max_episode_steps = "MountainCar-v0", 200
    observation_space = Box(np.array([-1.2, -0.07], np.float32), np.array([0.6, 0.07], np.float32))
    action_space: gymnasium.Space = Discrete(3)

    def reset(self, noise: Tensor) -> Tensor:
        return tf.concat([0.2 * noise - 0.6, tf.zeros_like(noise)], axis=1)

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, arrived = self._driven(state, 0.001 * (tf.cast(action, tf.float32) - 1), goal=0.5)
        return state, -1.0, arrived

    def _driven(self, state: Tensor, push: Tensor, goal: float) -> tuple[Tensor, Tensor]:
        position, speed = tf.unstack(state, axis=1)
        speed = tf.clip_by_value(speed + push - 0.0025 * tf.cos(3 * position), -0.07, 0.07)
        position = tf.clip_by_value(position + speed, -1.2, 0.6)
        speed = tf.where(position <= -1.2, tf.maximum(speed, 0), speed)  # the wall stops it
        return tf.stack([position, speed], axis=1), (position >= goal) & (speed >= 0)


class MountainCarContinuous(MountainCar):
    """The same with any force from −1 to 1, whose square is paid for."""

    twin, max_episode_steps = "MountainCarContinuous-v0", 999
    action_space = _within(1)

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, arrived = self._driven(state, 0.0015 * tf.clip_by_value(action[:, 0], -1, 1), goal=0.45)
        return state, 100 * tf.cast(arrived, tf.float32) - 0.1 * tf.square(action[:, 0]), arrived


for _task in (CartPole, Acrobot, Pendulum, MountainCar, MountainCarContinuous):
    if NAMESPACE + _task.twin not in gymnasium.registry:  # a worker is sent the parent's ids
        _task.register(NAMESPACE + _task.twin, gymnasium.spec(_task.twin).reward_threshold)
