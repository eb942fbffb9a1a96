"""Two hidden layers separate classes that no line can, by moving the points until a line does."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons
from sklearn.model_selection import train_test_split

import pynet
from pynet import backend, layers, optimizers, plot

x, y = make_moons(1000, noise=0.1, random_state=1234)
x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.3, random_state=0)
pynet.utils.set_random_seed(0)

# A stack of layers.
model = pynet.Sequential()
model.add(layers.Dense(4, input_shape=(2,), activation="sigmoid"))
model.add(layers.Dense(2, activation="sigmoid"))
model.add(layers.Dense(1, activation="sigmoid"))
model.summary()
model.compile(optimizers.Adam(lr=0.05), "binary_crossentropy")
history = model.fit(x_train, y_train, epochs=100, validation_data=(x_test, y_test), verbose=0)
print("Predicted:", model.predict_classes(x_test[:10]), "true:", y_test[:10])

# Compiling again keeps the weights.
model.compile(optimizers.Adam(lr=0.05), "binary_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, epochs=100, verbose=0)
_, accuracy = model.evaluate(x_test, y_test, verbose=0)
print(f"Test accuracy: {accuracy:.1%}")

# The functional API names each tensor, so that any of them can be read later.
inputs = pynet.Input(shape=(2,))
wide = layers.Dense(3, activation="sigmoid")(inputs)
hidden = layers.Dense(2, activation="sigmoid", name="hidden")(wide)
outputs = layers.Dense(1, activation="sigmoid")(hidden)
functional = pynet.Model(inputs=inputs, outputs=outputs)
functional.compile(optimizers.Adam(lr=0.05), "binary_crossentropy")
functional.fit(x_train, y_train, epochs=500, verbose=0)
(embedded,) = backend.function([inputs], [hidden])([x_test])
for label in (0, 1):
    print(f"Class {label} lands near", embedded[y_test == label].mean(axis=0).round(2))

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
plot.history(history, ax=left).set_title("Training the 2-4-2-1 network")
plot.decision_boundary(model, x_test, y_test, ax=middle).set_title("Its boundary, and the test set")
plot.embedding(functional, "hidden", x_test, y_test, ax=right).set_title("Inside a 2-3-2-1 network")
figure.savefig("moons.png")
