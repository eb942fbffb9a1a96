"""Train on any number of MPI ranks, and go on from a checkpoint if there is one.

mpiexec -n 2 python examples/mpi_digits.py
"""

import math
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pynet
from pynet import layers

CHECKPOINT = Path("mpi_digits.pynet")
BATCH, EPOCHS = 64, 20


def build_model():
    model = pynet.Sequential(
        [
            pynet.Input((8, 8, 1)),
            layers.Rescaling(1 / 16),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main():
    strategy = pynet.parallel.MPI()  # first, so that any later error ends the whole job
    x, y = load_digits(return_X_y=True)
    # Every rank must make the same split.
    x, x_test, y, y_test = train_test_split(x.reshape(-1, 8, 8, 1), y, random_state=0)

    pynet.utils.set_random_seed(0)
    model = pynet.models.load_model(CHECKPOINT) if CHECKPOINT.exists() else build_model()
    model.fit(
        x,
        y,
        BATCH,
        EPOCHS,
        initial_epoch=int(model.optimizer.iterations) // math.ceil(len(x) / BATCH),
        callbacks=[pynet.callbacks.ModelCheckpoint(CHECKPOINT)],
        strategy=strategy,
    )
    if strategy.rank == 0:
        _, accuracy = model.evaluate(x_test, y_test, verbose=0)
        print(f"Ranks: {strategy.size}\nTest accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    main()
