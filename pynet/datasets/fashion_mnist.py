"""Pictures of clothes in ten classes, by Zalando Research."""

from pynet.datasets._download import Download
from pynet.datasets._labelled_images import Folder, Split, load

_DOWNLOAD = Download(
    "fashion_mnist",
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
    {
        "train-images-idx3-ubyte.gz": (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
        ),
        "train-labels-idx1-ubyte.gz": (
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
        ),
        "t10k-images-idx3-ubyte.gz": (
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
        ),
        "t10k-labels-idx1-ubyte.gz": (
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
        ),
    },
)


def load_data(path: Folder | None = None) -> tuple[Split, Split]:
    """Return `(x_train, y_train), (x_test, y_test)`: 60,000 and 10,000 pictures, all as uint8.

    Images have shape (n, 28, 28) and labels (n,). `path` is a folder with the four IDX files,
    gzipped or not. Without it they are downloaded once into `PYNET_DATA_DIR` or the user's cache.

    Labels 0 to 9 stand for T-shirt, trousers, pullover, dress, coat, sandal, shirt, sneaker, bag
    and ankle boot.
    """
    return load(_DOWNLOAD, path)
