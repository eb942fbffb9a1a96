"""Features that were learned on the digits 0 to 4 serve for 5 to 9, of which few are labelled."""

from sklearn.datasets import load_digits

import pynet
from pynet import callbacks, layers, optimizers

LOSS, LABELLED = "sparse_categorical_crossentropy", 100

digits = load_digits()
known = digits.target < 5
x_old, y_old = digits.images[known], digits.target[known]
x_new, y_new = digits.images[~known], digits.target[~known] - 5
pynet.utils.set_random_seed(0)

inputs = pynet.Input((8, 8, 1))
x = layers.Rescaling(1 / 16)(inputs)
x = layers.RandomZoom(0.1)(layers.RandomRotation(0.03)(x))  # in training only
x = layers.Conv2D(16, 3, padding="same", activation="relu")(x)
x += layers.BatchNormalization()(layers.Conv2D(16, 3, padding="same", use_bias=False)(x))
features = layers.Flatten(name="features")(layers.MaxPooling2D()(layers.ReLU()(x)))
first = pynet.Model(inputs, layers.Dense(5, "softmax")(features))
first.compile("adam", LOSS)
first.fit(x_old, y_old, epochs=10, callbacks=[callbacks.ModelCheckpoint("old.pynet")], verbose=0)

# A checkpoint holds the optimizer and the random state too, so this equals one run of 20 epochs.
resumed = pynet.models.load_model("old.pynet")
resumed.fit(x_old, y_old, initial_epoch=10, epochs=20, verbose=0)

base = pynet.Model(resumed.input, resumed.get_layer("features").output)
model = pynet.Sequential([base, layers.Dense(5, "softmax")])
model.compile(optimizers.Adam(), LOSS, metrics=["accuracy"])

# Freezing and a new rate apply at once, with no second compile.
for stage, thawed, rate in [("New head", False, 1e-2), ("Fine-tuned", True, 1e-3)]:
    base.trainable, model.optimizer.learning_rate = thawed, rate
    model.fit(x_new[:LABELLED], y_new[:LABELLED], epochs=30, verbose=0)
    _, accuracy = model.evaluate(x_new[LABELLED:], y_new[LABELLED:], verbose=0)
    print(f"{stage}: {len(model.trainable_weights)} weights train, accuracy {accuracy:.1%}")
