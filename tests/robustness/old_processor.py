"""Trains two models on an emulated processor, whose best instruction set is the argument."""

import sys

import pynet
from pynet import layers, runtime

pynet.utils.set_random_seed(0)
images = pynet.random.normal((32, 8, 8, 1))
labels = images.mean((1, 2, 3)) > 0
convolutions = [layers.Conv2D(8, 3, activation="relu"), layers.MaxPooling2D()]
model = pynet.Sequential([*convolutions, layers.Flatten(), layers.Dense(2, "softmax")])
model.compile(pynet.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"])
accuracy = model.fit(images, labels, epochs=40, verbose=0).history["accuracy"][-1]

rows = images.reshape(32, -1)
linear_accuracy = (
    pynet.estimators.SGDClassifier(random_state=0).fit(rows, labels).score(rows, labels)
)

print(f"{runtime.isa}: accuracy {accuracy:.0%} with convolutions, {linear_accuracy:.0%} linear")
assert runtime.isa == sys.argv[1]
assert min(accuracy, linear_accuracy) > 0.9
