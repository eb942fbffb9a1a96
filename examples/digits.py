"""Train a small convolutional network on scikit-learn's digits, and draw how it did."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pynet
from pynet import layers

PICTURE = "digits.png"
GRID = (4, 6)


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


def draw_losses(figure, history):
    ax = figure.subplots()
    epochs = np.arange(len(history["loss"])) + 1
    ax.semilogy(epochs, history["loss"], label="training, with dropout")
    ax.semilogy(epochs, history["val_loss"], label="validation")
    ax.set(xlabel="epoch", ylabel="cross-entropy")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.suptitle("Loss")


def draw_hardest_digits(figure, images, labels, probabilities):
    hardest_first = np.argsort(probabilities[np.arange(len(labels)), labels])
    for ax, row in zip(figure.subplots(*GRID).flat, hardest_first, strict=False):
        guess = probabilities[row].argmax()
        ax.imshow(images[row], cmap="gray_r")
        ax.set_axis_off()
        if guess == labels[row]:
            ax.set_title(f"{guess} ({probabilities[row, guess]:.0%})", size=9)
        else:
            ax.set_title(f"{guess}, but is {labels[row]}", size=9, color="tab:red")
    figure.suptitle("Predictions for the hardest test digits")


def main():
    digits = load_digits()
    x_train, x_test, y_train, y_test = train_test_split(
        digits.images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )

    pynet.utils.set_random_seed(0)
    model = build_model()
    model.summary()
    history = model.fit(x_train, y_train, epochs=30, validation_split=0.1).history
    _, accuracy = model.evaluate(x_test, y_test, verbose=0)
    print(f"Test accuracy: {accuracy:.1%}")

    figure = plt.figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subfigures(1, 2, wspace=0.05)
    draw_losses(left, history)
    draw_hardest_digits(right, x_test, y_test, model.predict(x_test))
    figure.savefig(PICTURE, dpi=120)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
