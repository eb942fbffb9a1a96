"""A deep Q-network learns to swing a pendulum up and hold it there, in a loop of its own."""

import matplotlib.pyplot as plt
import numpy as np

import pynet
from pynet import layers, losses, ops, optimizers, plot

EPISODES, TICKS, PENDULUMS, DISCOUNT = 60, 200, 8, 0.98
TICK = 0.05  # seconds
TORQUES = np.array([-3, 0, 3])  # beside gravity's 15, too weak to lift it in one go
rng = np.random.default_rng(0)


def swing(state, action):
    """Return the next angles from upright, and their rates."""
    angle, rate = state.T
    rate = np.clip(rate + TICK * (15 * np.sin(angle) + TORQUES[action]), -8, 8)
    return np.stack([angle + TICK * rate, rate], axis=1)


def q_network():
    """Return a network from a state to the value of each torque."""
    state = pynet.Input((2,))
    x = ops.stack([ops.cos(state[:, 0]), ops.sin(state[:, 0]), state[:, 1] / 4], axis=1)
    for _ in range(2):
        x = layers.Dense(64, "relu")(x)
    return pynet.Model(state, layers.Dense(len(TORQUES))(x))


pynet.utils.set_random_seed(0)
online, target = q_network(), q_network()
optimizer = optimizers.Adam(optimizers.schedules.CosineDecay(2e-3, EPISODES * TICKS))


@pynet.function
def act(state):
    return ops.argmax(online(state), axis=1)


@pynet.function
def learn(state, action, reward, following):
    """Take a step on Bellman's equation, and let the target network follow slowly."""
    goal = reward + DISCOUNT * ops.max(target(following), axis=1)
    with pynet.GradientTape() as tape:
        value = ops.sum(online(state) * ops.one_hot(action, len(TORQUES)), axis=1)
        loss = losses.huber(goal, value)
    optimizer.apply(tape.gradient(loss, online.weights), online.weights)
    for slow, fast in zip(target.weights, online.weights, strict=True):
        slow.assign(0.98 * slow + 0.02 * fast)


# Pendulums start at any angle, and act at random less and less. The reward is their height.
memory, size, rewards = np.zeros(EPISODES * TICKS * PENDULUMS, "2f4, i4, f4, 2f4"), 0, []
for episode in range(EPISODES):
    state = rng.uniform((-np.pi, -1), (np.pi, 1), (PENDULUMS, 2))
    for _ in range(TICKS):
        explores = rng.random(PENDULUMS) < max(0.1, 1 - episode / 20)
        action = np.where(explores, rng.integers(len(TORQUES), size=PENDULUMS), act(state))
        following = swing(state, action)
        rewards.append(np.cos(following[:, 0]))
        for transition in zip(state, action, rewards[-1], following, strict=True):
            memory[size], size = transition, size + 1
        batch, state = rng.choice(memory[:size], 128), following
        learn(*(batch[field] for field in batch.dtype.names))

path = [np.array([[np.pi, 0]])]  # hanging at rest
for _ in range(TICKS):
    path.append(swing(path[-1], act(path[-1])))
angle, rate = np.concatenate(path).T
tilt = np.degrees(np.arccos(np.cos(angle)))
print(f"From rest, it is up after {TICK * np.argmax(tilt < 10):.1f} s")
print(f"In the last 4 s, it tilts by at most {tilt[-80:].max():.1f} degrees")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
by_episode = np.reshape(rewards, (EPISODES, -1)).mean(axis=1)
plot.curves({"while exploring": by_episode}, xlabel="episode", start=1, ax=left)
left.set(title="Training", ylabel="mean reward")
middle.plot(TICK * np.arange(TICKS + 1), np.cos(angle))
middle.set(title="Swinging up from rest", xlabel="seconds", ylabel="height")
grid = np.stack(np.meshgrid(np.linspace(-0.6, 2 * np.pi + 0.6, 100), np.linspace(-8, 8, 100)), -1)
values = online(grid.reshape(-1, 2)).max(axis=1).reshape(100, 100)
figure.colorbar(right.contourf(grid[..., 0], grid[..., 1], values, 8, cmap="Blues_r"))
right.plot(angle, rate, color="darkorange")
right.set_xticks([0, np.pi, 2 * np.pi], ["up", "down", "up"])
right.set(title="The swing, over learned values", xlabel="angle", ylabel="radians a second")
figure.savefig("dqn.png")
