"""Models that learn from a teacher, views, rewards or an equation train as they do in PyTorch."""

import math

import torch
from torch.nn import functional

import pynet
from pynet import GradientTape, Input, Sequential, layers, losses, ops
from pynet.optimizers import SGD
from tests.pytorch.comparison import ROWS, Twin, descend

TEMPERATURE, DISCOUNT, VISCOSITY = 0.5, 0.9, 0.3


def perceptron(inputs, *hidden, outputs, activation="relu"):
    middle = [layers.Dense(units, activation) for units in hidden]
    return Sequential([Input((inputs,)), *middle, layers.Dense(outputs)])


class Distiller(pynet.Model):
    """Only the loss is replaced, so the default step has to leave the frozen teacher alone."""

    def __init__(self, student, teacher):
        super().__init__()
        self.student, self.teacher = student, teacher
        self.teacher.trainable = False

    def call(self, data):
        return self.student(data["x"])

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
        hard = losses.SparseCategoricalCrossentropy(from_logits=True)(x["labels"], y_pred)
        taught = ops.softmax(self.teacher(x["x"], training=False) / 3)
        return 0.25 * hard + 9 * losses.KLDivergence()(taught, ops.softmax(y_pred / 3))


def test_distillation(assert_trains_alike, rng):
    large = perceptron(5, 16, outputs=4)
    large.add(layers.BatchNormalization(moving_mean_initializer="random_normal"))
    model = Distiller(perceptron(5, 6, outputs=4), large)
    model.compile(SGD(0.1, momentum=0.9, nesterov=True))
    student, teacher = Twin(model.student), Twin(model.teacher)
    optimizer = torch.optim.SGD(student.parameters, 0.1, momentum=0.9, nesterov=True)

    def step(x, labels):
        logits, taught = student(x), (teacher(x) / 3).softmax(1)
        soft = functional.kl_div((logits / 3).log_softmax(1), taught, reduction="batchmean")
        loss = 0.25 * functional.cross_entropy(logits, labels) + 9 * soft
        descend(optimizer, loss)
        return loss

    data = {"x": rng.normal(size=(ROWS, 5)), "labels": rng.integers(4, size=ROWS)}
    assert_trains_alike(model, step, data, [student], frozen=[teacher])


class SimCLR(pynet.Model):
    """Each view of an image has to pick out the other among all the views in the batch."""

    def __init__(self):
        super().__init__()
        self.encoder = Sequential(
            [
                Input((6, 6, 3)),
                layers.Conv2D(8, 3, activation="relu"),
                layers.Conv2D(8, 3, activation="tanh"),
                layers.Flatten(),
            ]
        )
        self.head = perceptron(32, 12, outputs=5, activation="tanh")

    def train_step(self, data):
        rows = ops.shape(data["x"])[0]
        partners = ops.concatenate([ops.arange(rows) + rows, ops.arange(rows)])
        with GradientTape() as tape:
            views = [self.encoder(data[name], training=True) for name in ("x", "other_view")]
            projections = ops.normalize(self.head(ops.concatenate(views)), axis=1)
            similarities = projections @ ops.transpose(projections) / TEMPERATURE
            similarities -= 1e9 * ops.eye(2 * rows)
            by_view = losses.sparse_categorical_crossentropy(partners, similarities, True)
            loss = ops.mean(by_view)
        weights = self.encoder.trainable_weights + self.head.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": loss}


def test_simclr(assert_trains_alike, rng):
    model = SimCLR()
    model.compile(SGD(0.05))
    encoder, head = twins = Twin(model.encoder), Twin(model.head)
    optimizer = torch.optim.SGD(encoder.parameters + head.parameters, 0.05)

    def step(x, other_view):
        projections = head(encoder(torch.cat([x, other_view])))
        cosines = functional.cosine_similarity(projections[:, None], projections, dim=2)
        logits = (cosines / TEMPERATURE).fill_diagonal_(-math.inf)
        loss = functional.cross_entropy(logits, torch.arange(2 * len(x)).roll(len(x)))
        descend(optimizer, loss)
        return loss

    images = rng.normal(size=(ROWS, 6, 6, 3))
    data = {"x": images, "other_view": images + rng.normal(0, 0.5, images.shape)}
    assert_trains_alike(model, step, data, twins)


class DQN(pynet.Model):
    """After each step, the target network moves a tenth of the way to the online one."""

    def __init__(self):
        super().__init__()
        self.online, self.target = (perceptron(4, 12, 12, outputs=3) for _ in range(2))

    def train_step(self, data):
        future = ops.max(self.target(data["next_x"]), axis=1)
        returns = data["reward"] + DISCOUNT * ops.where(data["done"], 0, future)
        with GradientTape() as tape:
            values = ops.sum(self.online(data["x"]) * ops.one_hot(data["action"], 3), axis=1)
            loss = losses.Huber()(returns, values)
        weights = self.online.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        for old, new in zip(self.target.weights, self.online.weights, strict=True):
            old.assign(0.9 * old + 0.1 * new)
        return {"loss": loss}


def test_a_deep_q_network_with_a_target_network(assert_trains_alike, rng):
    model = DQN()
    model.compile(SGD(0.2))
    online, target = twins = Twin(model.online), Twin(model.target)
    optimizer = torch.optim.SGD(online.parameters, 0.2)

    def step(x, action, reward, next_x, done):
        returns = reward + DISCOUNT * target(next_x).detach().amax(1) * ~done
        loss = functional.huber_loss(online(x).gather(1, action[:, None])[:, 0], returns)
        descend(optimizer, loss)
        with torch.no_grad():
            for old, new in zip(target.weights, online.weights, strict=True):
                old.lerp_(new, 0.1)
        return loss

    data = {
        "x": rng.normal(size=(ROWS, 4)),
        "action": rng.integers(3, size=ROWS),
        "reward": rng.normal(size=ROWS),
        "next_x": rng.normal(size=(ROWS, 4)),
        "done": rng.random(ROWS) < 0.3,
    }
    assert_trains_alike(model, step, data, twins)


class Burgers(pynet.Model):
    """Learns a u(x, t) for which u_t + u u_x = viscosity u_xx, and u(x, 0) = -sin(pi x)."""

    def __init__(self):
        super().__init__()
        self.network = perceptron(2, 10, 10, outputs=1, activation="tanh")

    def u(self, x, t):
        return self.network(ops.stack([x, t], axis=1))[:, 0]

    def residual(self, x, t):
        with GradientTape() as outer:
            outer.watch(x)
            with GradientTape() as inner:
                inner.watch([x, t])
                u = self.u(x, t)
            u_x, u_t = inner.gradient(u, [x, t])
        return u_t + u * u_x - VISCOSITY * outer.gradient(u_x, x)

    def train_step(self, data):
        x, t = ops.convert_to_tensor(data["x"]), ops.convert_to_tensor(data["t"])
        with GradientTape() as tape:
            at_start = self.u(x, ops.zeros_like(t)) + ops.sin(math.pi * x)
            loss = ops.mean(self.residual(x, t) ** 2) + ops.mean(at_start**2)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def test_a_physics_informed_network(assert_trains_alike, rng):
    model = Burgers()
    model.compile(SGD(0.05))
    network = Twin(model.network)
    optimizer = torch.optim.SGD(network.parameters, 0.05)

    def solution(x, t):
        return network(torch.stack([x, t], 1))[:, 0]

    def step(x, t):
        u = solution(x.requires_grad_(), t.requires_grad_())
        u_x, u_t = torch.autograd.grad(u.sum(), [x, t], create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        loss = (u_t + u * u_x - VISCOSITY * u_xx).square().mean()
        loss += functional.mse_loss(solution(x, 0 * t), -torch.sin(math.pi * x))
        descend(optimizer, loss)
        return loss

    data = {"x": rng.uniform(-1, 1, ROWS), "t": rng.uniform(0, 1, ROWS)}
    assert_trains_alike(model, step, data, [network])
