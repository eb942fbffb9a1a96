"""Handwritten digits, by Yann LeCun, Corinna Cortes and Christopher Burges."""

from pynet.datasets._download import Download
from pynet.datasets._labelled_images import Folder, Split, load

_DOWNLOAD = Download(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    {
        "train-images-idx3-ubyte.gz": (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
        ),
        "train-labels-idx1-ubyte.gz": (
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
        ),
        "t10k-images-idx3-ubyte.gz": (
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
        ),
        "t10k-labels-idx1-ubyte.gz": (
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
        ),
    },
)


def load_data(path: Folder | None = None) -> tuple[Split, Split]:
    """Return `(x_train, y_train), (x_test, y_test)`: 60,000 and 10,000 digits, all as uint8.

    Images have shape (n, 28, 28) and labels (n,). `path` is a folder with the four IDX files,
    gzipped or not. Without it, or with Keras's default of "mnist.npz", they are downloaded once
    into `PYNET_DATA_DIR` or the user's cache.
    """
    return load(_DOWNLOAD, None if path == "mnist.npz" else path)
