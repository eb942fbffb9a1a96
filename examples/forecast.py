"""A GRU forecasts each week of the next year's carbon dioxide at Mauna Loa.

The measurements are by C. D. Keeling and T. P. Whorf (Scripps Institution of Oceanography). They
are in the public domain, and come with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from statsmodels.datasets import co2

import pynet
from pynet import layers, ops, optimizers, plot

YEAR = 52
PAST = 5 * YEAR

series = co2.load_pandas().data["co2"].ffill()  # a gap is filled from the past alone


def windows(first_year, last_year):
    """Return each run of 52 weeks within these years, and the weeks that lead up to it."""
    start, stop = np.searchsorted(series.index.year, [first_year, last_year + 1])
    weeks = sliding_window_view(series.to_numpy()[max(start - PAST, 0) : stop], PAST + YEAR)
    return weeks[:, :PAST], weeks[:, PAST:]


train, validation, (x_test, y_test) = windows(1958, 1985), windows(1986, 1993), windows(1994, 2001)
pynet.utils.set_random_seed(0)

# Later levels are higher than any in training, so the network works relative to the last year's.
past = pynet.Input((PAST,))
level = ops.mean(past[:, -YEAR:], axis=1, keepdims=True)
steps = layers.Reshape((-1, 4))((past - level) / 3)  # of four weeks each
model = pynet.Model(past, level + layers.Dense(YEAR)(layers.GRU(32)(steps)))
model.compile(optimizers.Adam(3e-3), "mae")
history = model.fit(*train, epochs=30, validation_data=validation, verbose=0)
print(f"Validation error: {history.history['val_loss'][-1]:.2f} ppm")

last_year = x_test[:, -YEAR:]
rise = np.mean(last_year - x_test[:, -2 * YEAR : -YEAR], axis=1, keepdims=True)
forecasts = {
    "A year earlier": last_year,
    "A year earlier, plus the last rise": last_year + rise,
    "GRU": model.predict(x_test, verbose=0),
}
errors = {name: np.abs(forecast - y_test).mean(axis=0) for name, forecast in forecasts.items()}
for name, error in errors.items():
    print(f"{name}: mean error of {error.mean():.2f} ppm in 1994 to 2001")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(12, 3.6), width_ratios=(2, 1), layout="constrained"
)
measured = series["1994":][: y_test[::YEAR].size]
left.plot(measured, ".", color="grey", markersize=3, label="Measured")
for name, forecast in forecasts.items():
    left.plot(measured.index, forecast[::YEAR].ravel(), linewidth=1, label=name)
left.set(title="The held-out years, each forecast at its start", ylabel="CO₂ (ppm)")
left.legend()
plot.curves(errors, xlabel="weeks ahead", ylabel="mean error (ppm)", start=1, ax=right)
right.set(title="All held-out forecasts", ylim=(0, None))
figure.savefig("forecast.png")
