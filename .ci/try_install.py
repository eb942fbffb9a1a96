"""Uses an installed pynet as its owner would: `python -I try_install.py [EXTRA]`.

The environment must hold nothing but pynet and that one extra.
"""

import contextlib
import importlib.metadata
import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np

import pynet
from pynet import layers

# Which half of the image is brighter?
IMAGES = np.random.default_rng(0).normal(size=(2000, 6, 6, 1))
LABELS = IMAGES[:, :3].sum((1, 2, 3)) > IMAGES[:, 3:].sum((1, 2, 3))


def check_package():
    folder = Path(pynet.__file__).parent
    assert folder.is_relative_to(sys.prefix), f"pynet came from {folder}"
    assert (folder / "py.typed").exists() and (folder / "_core.pyi").exists()
    assert pynet.__version__ == importlib.metadata.version("pynet")


def trained_model():
    pynet.utils.set_random_seed(0)
    hidden = [layers.Conv2D(8, 3, activation="relu"), layers.Flatten()]
    model = pynet.Sequential([pynet.Input((6, 6, 1)), *hidden, layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    history = model.fit(IMAGES, LABELS, epochs=20, validation_split=0.2, verbose=0).history
    assert history["val_accuracy"][-1] > 0.9, history
    return model


def save_and_load(model, file):
    model.save(file)
    assert np.array_equal(pynet.models.load_model(file).predict(IMAGES), model.predict(IMAGES))


def use_plot(model):
    pynet.plot.kernels(model.layers[0]).figure.savefig("kernels.png")
    assert model.layers[0].name in pynet.plot.digraph(model).source


def use_estimators(model):
    rows = IMAGES.reshape(len(IMAGES), -1)
    for kind in pynet.estimators.SGDClassifier, pynet.estimators.MLPClassifier:
        assert kind(random_state=0).fit(rows, LABELS).score(rows, LABELS) > 0.9


def use_keras(model):
    save_and_load(model, "model.keras")


def use_onnx(model):
    model.export("model.onnx")
    importlib.import_module("onnx").checker.check_model("model.onnx", full_check=True)


def use_mpi(model):
    model.fit(IMAGES, LABELS, verbose=0, strategy=pynet.parallel.MPI())


# For each extra: a use of it, the module that it brings, and that module's package.
EXTRAS = {
    "plot": (use_plot, "matplotlib", "matplotlib"),
    "estimators": (use_estimators, "sklearn", "scikit-learn"),
    "keras": (use_keras, "h5py", "h5py"),
    "onnx": (use_onnx, "onnx", "onnx"),
    "mpi": (use_mpi, "mpi4py", "mpi4py"),
}


def check_missing(model, use, module, package):
    assert not importlib.util.find_spec(module), f"{package} is installed"
    try:
        use(model)
    except ModuleNotFoundError as error:
        assert f"pip install {package}" in str(error), error
    else:
        raise AssertionError(f"{use.__name__} worked without {package}")


def main(installed=None):
    check_package()
    model = trained_model()
    save_and_load(model, "model.pynet")
    if installed:
        use, *_ = EXTRAS.pop(installed)
        use(model)
    for missing in EXTRAS.values():
        check_missing(model, *missing)
    pynet.show_config()
    print(f"pynet works with {installed or 'no extra'}")


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    main(*sys.argv[1:])
