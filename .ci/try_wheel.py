"""Checks a wheel's contents, and trains with its installed copy and only the base dependencies."""

import sys
import zipfile
from pathlib import Path

import numpy as np

import pynet
from pynet import layers

SIZE_LIMIT = 2_000_000

wheel = Path(sys.argv[1])
size = wheel.stat().st_size
assert size < SIZE_LIMIT, f"the wheel has grown to {size:,} bytes"
with zipfile.ZipFile(wheel) as archive:
    missing = {"pynet/py.typed", "pynet/_core.pyi"} - set(archive.namelist())
assert not missing, f"the wheel lacks {missing}"
assert Path(pynet.__file__).is_relative_to(sys.prefix), f"pynet came from {pynet.__file__}"
assert callable(pynet.datasets.mnist.load_data)

# Which half of the image is brighter?
images = np.random.default_rng(0).normal(size=(2000, 6, 6, 1))
labels = images[:, :3].sum((1, 2, 3)) > images[:, 3:].sum((1, 2, 3))
pynet.utils.set_random_seed(0)
model = pynet.Sequential(
    [
        pynet.Input((6, 6, 1)),
        layers.Conv2D(8, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
history = model.fit(images, labels, epochs=20, validation_split=0.2, verbose=0).history
accuracy = history["val_accuracy"][-1]
assert accuracy > 0.9, f"the model reached only {accuracy:.1%}"

pynet.show_config()
print(f"{wheel.name}: {size:,} bytes; trained to {accuracy:.1%}")
