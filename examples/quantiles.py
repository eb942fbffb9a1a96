"""A loss of your own gives a range for each prediction, from a table in its raw units."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import pynet
from pynet import callbacks, layers, ops

LEVELS = [0.1, 0.5, 0.9]


@pynet.saving.register_keras_serializable()
def pinball(y_true, y_pred):
    """Least where each output is that quantile of the target."""
    error = y_true[:, None] - y_pred
    return ops.mean(error * LEVELS + ops.relu(-error), axis=-1)


x, y = load_diabetes(return_X_y=True, scaled=False)
x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)
pynet.utils.set_random_seed(0)

# The model scales at both ends, so its file takes and gives the table's own units.
to_standard = layers.Normalization()
to_standard.adapt(x_train)
to_units = layers.Rescaling(y_train.std(), y_train.mean())
model = pynet.Sequential(
    [to_standard, layers.Dense(32, "relu"), layers.Dense(len(LEVELS)), to_units]
)
model.compile("adam", pinball)
stopping = callbacks.EarlyStopping(patience=20, restore_best_weights=True, verbose=1)
model.fit(x_train, y_train, epochs=1000, validation_split=0.2, callbacks=[stopping], verbose=0)
model.save("quantiles.pynet")

low, median, high = pynet.models.load_model("quantiles.pynet").predict(x_test).T
print(f"First patient: {median[0]:.0f}, from {low[0]:.0f} to {high[0]:.0f}; truly {y_test[0]:.0f}")
print(f"The 80% ranges hold {((low <= y_test) & (y_test <= high)).mean():.0%} of the test set")
