"""Train a small convolutional network on scikit-learn's digits, and draw how it did."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pynet
from pynet import layers, plot

PICTURE = "digits.png"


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


def verdict(probabilities, label):
    guess = probabilities.argmax()
    return f"{guess} ({probabilities[guess]:.0%})" if guess == label else f"{guess}, but is {label}"


def draw_hardest_digits(ax, images, labels, probabilities):
    hardest = np.argsort(probabilities[np.arange(len(labels)), labels])[:24]
    titles = map(verdict, probabilities[hardest], labels[hardest])
    plot.images(images[hardest], titles, columns=6, ax=ax)
    ax.set_title("Predictions for the hardest test digits")


def main():
    digits = load_digits()
    x_train, x_test, y_train, y_test = train_test_split(
        digits.images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )

    pynet.utils.set_random_seed(0)
    model = build_model()
    model.summary()
    history = model.fit(x_train, y_train, epochs=30, validation_split=0.1)
    _, accuracy = model.evaluate(x_test, y_test, verbose=0)
    print(f"Test accuracy: {accuracy:.1%}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    plot.history(history, ax=left).set(title="Loss, with dropout in training", yscale="log")
    draw_hardest_digits(right, x_test, y_test, model.predict(x_test))
    figure.savefig(PICTURE)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
