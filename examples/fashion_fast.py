"""Reach 91% on Fashion-MNIST in a few seconds: a small network, and a rate that rises and falls."""

import argparse
import time

import pynet
from pynet import layers
from pynet.optimizers import Adam, schedules

EPOCHS, BATCH, PEAK_RATE, WARMUP_SHARE = 3, 64, 0.006, 0.15


def train(images, labels):
    model = pynet.Sequential(
        [
            pynet.Input((28, 28, 1)),
            layers.Rescaling(1 / 90, -0.8),  # to a mean of 0 and a deviation of 1
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ]
    )
    steps = EPOCHS * -(-len(images) // BATCH)
    warmup = int(WARMUP_SHARE * steps)
    rate = schedules.CosineDecay(0, steps - warmup, warmup_target=PEAK_RATE, warmup_steps=warmup)
    model.compile(Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images, labels, BATCH, EPOCHS)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="holds the IDX files (default: download them)")
    training, test = pynet.datasets.fashion_mnist.load_data(parser.parse_args().folder)
    pynet.utils.set_random_seed(0)
    start = time.perf_counter()
    model = train(*training)
    print(f"Trained in {time.perf_counter() - start:.1f} s")
    print(f"Test accuracy: {model.evaluate(*test, verbose=0)[1]:.1%}")
