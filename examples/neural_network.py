"""Digits three ways: a classic sigmoid network, a linear SVM, and a modern network."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import pynet
from pynet import layers, optimizers, plot

digits = load_digits()
pynet.utils.set_random_seed(0)

# The classic: logistic units, squared error, and one step for each pass over all the data.
x_train, x_test, y_train, y_test = train_test_split(
    scale(digits.data), digits.target, test_size=0.4, random_state=0
)
network = pynet.NeuralNetwork([64, 30, 10], activation="logistic")
costs = network.fit(x_train, pynet.utils.to_categorical(y_train), num_iterations=4000)
predicted = network.predict(x_test)
print(f"Sigmoid network: {np.mean(predicted == y_test):.1%}, at a cost of {costs[-1]:.2f}")


def modern_accuracy(train, test):
    model = pynet.Sequential(
        [
            pynet.Input((8, 8, 1)),
            layers.Rescaling(1 / 16),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(optimizers.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(digits.images[train], digits.target[train], epochs=30, verbose=0)
    return model.evaluate(digits.images[test], digits.target[test], verbose=0)[1]


# The two rivals meet on the same five folds.
folds = list(StratifiedKFold(5).split(digits.data, digits.target))
svm = cross_val_score(SVC(kernel="linear"), digits.data, digits.target, cv=folds).mean()
print(f"Linear SVM, 5 folds: {svm:.1%}")
print(f"Modern network, 5 folds: {np.mean([modern_accuracy(*fold) for fold in folds]):.1%}")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
plot.images(digits.images[:20], digits.target[:20], columns=5, ax=left).set_title("Some digits")
plot.curves({"training": costs}, ylabel="mean norm of the error", ax=middle)
middle.set_title("Training the sigmoid network")
plot.confusion_matrix(y_test, predicted, ax=right).set_title("Its answers on the test set")
figure.savefig("neural_network.png")
