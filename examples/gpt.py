"""A small GPT learns a text file character by character, and then writes more of it.

python examples/gpt.py FILE [STEPS]

The sizes and the schedule are those of nanoGPT's recipe for a CPU.
"""

import sys
import time
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import pynet
from pynet import layers, ops, optimizers

DEPTH, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
STEPS, WARMUP, PEAK_RATE, LAST_RATE = 2000, 100, 1e-3, 1e-4


def normal(deviation=0.02):
    return pynet.initializers.RandomNormal(stddev=deviation)


def dense(units, activation=None, deviation=0.02):
    return layers.Dense(units, activation, False, normal(deviation))


def normalization():
    return layers.LayerNormalization(epsilon=1e-5, center=False)


class Block(layers.Layer):
    """Causal self-attention and a GELU network, each added to its input."""

    def __init__(self):
        super().__init__()
        small = 0.02 / np.sqrt(2 * DEPTH)  # all blocks together add as much as one layer would
        self.first, self.second = normalization(), normalization()
        self.projections = [dense(WIDTH) for _ in range(3)]
        self.merge = dense(WIDTH, deviation=small)
        self.widen, self.narrow = dense(4 * WIDTH, "gelu"), dense(WIDTH, deviation=small)

    def call(self, x, cache=None, start=0):
        """Return the outputs, and the keys and values with those of x from place `start` on."""
        rows, steps, _ = ops.shape(x)
        y, shape = self.first(x), (rows, steps, HEADS, WIDTH // HEADS)
        query, *pair = (ops.reshape(projection(y), shape) for projection in self.projections)
        if cache is None:
            y = ops.dot_product_attention(query, *pair, is_causal=True)
        else:
            pair = [
                ops.slice_update(old, (0, start, 0, 0), new)
                for old, new in zip(cache, pair, strict=True)
            ]
            is_past = ops.arange(CONTEXT) <= start + ops.arange(steps)[:, None]
            y = ops.dot_product_attention(query, *pair, mask=is_past)
        x = x + self.merge(ops.reshape(y, (rows, steps, WIDTH)))
        return x + self.narrow(self.widen(self.second(x))), pair


class GPT(pynet.Model):
    """Gives the logits of the character that follows each one."""

    def __init__(self, characters):
        super().__init__()
        self.characters = self.add_weight((characters, WIDTH), normal(), name="characters")
        self.places = self.add_weight((CONTEXT, WIDTH), normal(), name="places")
        self.blocks, self.last = [Block() for _ in range(DEPTH)], normalization()

    def call(self, text):
        return self.read(text, [None] * DEPTH, 0)[0]

    def read(self, text, caches, start):
        """Return the logits for some text from place `start` on, and each block's new cache."""
        places = start + ops.arange(ops.shape(text)[1])
        x, new = ops.take(self.characters, text, 0) + ops.take(self.places, places, 0), []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, pair = block(x, cache, start)
            new.append(pair)
        return self.last(x) @ ops.transpose(self.characters), new


def read(file):
    """Return a file's distinct characters, and the numbers of its first 90% and of the rest."""
    characters, numbers = np.unique(list(Path(file).read_text("utf-8-sig")), return_inverse=True)
    return characters, *np.split(numbers, [len(numbers) * 9 // 10])


def train(numbers, characters, steps=STEPS):
    model = GPT(characters)
    warmup = min(WARMUP, steps // 10)
    rate = optimizers.schedules.CosineDecay(
        0.0, steps - warmup, LAST_RATE / PEAK_RATE, warmup_target=PEAK_RATE, warmup_steps=warmup
    )
    adam = optimizers.AdamW(rate, 0.1, beta_2=0.99, epsilon=1e-8, global_clipnorm=1.0)
    adam.exclude_from_weight_decay(var_names=["gamma"])
    model.compile(adam, pynet.losses.SparseCategoricalCrossentropy(from_logits=True))
    windows = sliding_window_view(numbers, CONTEXT + 1)
    windows = windows[np.random.default_rng(0).integers(len(windows), size=steps * BATCH)]
    model.fit(windows[:, :-1], windows[:, 1:], BATCH, verbose=0)
    return model


def held_out(numbers):
    """Return inputs and targets that cover a text once."""
    windows = sliding_window_view(numbers, CONTEXT + 1)[::CONTEXT]
    return windows[:, :-1], windows[:, 1:]


def writer(model, temperature=0.8):
    """Return a function from half a context of text to the next half."""
    half, seed = CONTEXT // 2, pynet.random.SeedGenerator()

    def step(state, place):
        logits, caches = state
        character = pynet.random.categorical(logits / temperature, 1, seed=seed)
        logits, caches = model.read(character, caches, place)
        return (logits[:, 0], caches), character[0, 0]

    @pynet.function
    def continuation(text):
        empty = ops.zeros((1, CONTEXT, HEADS, WIDTH // HEADS))
        logits, caches = model.read(text[None], [[empty, empty]] * DEPTH, 0)
        return ops.scan(step, (logits[:, -1], caches), ops.arange(half, CONTEXT))[1]

    return continuation


def main(file, steps=STEPS):
    pynet.utils.set_random_seed(0)
    characters, training, validation = read(file)
    if len(validation) <= CONTEXT:
        sys.exit(f"{file} is too short: it needs {10 * (CONTEXT + 1)} characters or more")
    start = time.perf_counter()
    model = train(training, len(characters), int(steps))
    print(f"Trained in {time.perf_counter() - start:.1f} s")
    print(f"Validation loss: {model.evaluate(*held_out(validation), verbose=0):.3f}")

    continuation = writer(model)
    pieces, start = [continuation(validation[: CONTEXT // 2])], time.perf_counter()
    for _ in range(30):
        pieces.append(continuation(pieces[-1]))
    text, seconds = characters[np.concatenate(pieces[1:])], time.perf_counter() - start
    print("".join(text), f"\n\n{len(text) / seconds:,.0f} characters a second")


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(*sys.argv[1:])
