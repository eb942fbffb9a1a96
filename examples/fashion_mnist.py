"""Train a convolutional network on Fashion-MNIST."""

import argparse

import pynet
from pynet import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="holds the four IDX files (default: download them)")
folder = parser.parse_args().folder

(x_train, y_train), (x_test, y_test) = pynet.datasets.fashion_mnist.load_data(folder)

pynet.utils.set_random_seed(0)
model = pynet.Sequential(
    [
        pynet.Input((28, 28, 1)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(10, activation="softmax"),
    ]
)
model.summary()
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, batch_size=128, epochs=5)

_, accuracy = model.evaluate(x_test, y_test, verbose=0)
print(f"Test accuracy: {accuracy:.1%}")
