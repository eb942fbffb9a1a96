"""Convolution, ReLU and max pooling, on images small enough to check by eye."""

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage

from pynet import image, plot

backslashes = np.eye(6) + np.eye(6, k=3) + np.eye(6, k=-3)
slash = np.eye(6)[::-1]
cross = np.maximum(np.eye(6), slash)
kernel = np.eye(3)
look = {"values": True, "cmap": "Blues", "limits": (0, 3)}

# The modes say what lies beyond the edge.
for mode in "reflect", "mirror", "nearest", "wrap", "constant":
    ours = image.convolve(backslashes, kernel, mode)
    same = np.allclose(ours, scipy.ndimage.convolve(backslashes, kernel, mode=mode))
    print(f"{mode:>8}: the first row is {ours[0]}; equal to SciPy's: {same}")


def convolve(picture, kernel):
    return image.convolve(picture, kernel, mode="constant")


# A kernel answers most strongly where the image looks like it.
rows = [(backslashes, kernel), (slash, kernel), (cross, kernel), (cross, kernel[::-1])]
figure, axes = plt.subplots(2, 2, figsize=(10, 4.4), layout="constrained")
figure.get_layout_engine().set(wspace=0.12)
for ax, (picture, weights) in zip(axes.flat, rows, strict=True):
    pictures = [picture, weights, convolve(picture, weights)]
    plot.images(pictures, ["image", "kernel", "convolved"], **look, ax=ax)
figure.savefig("convolution.png")

# Each output pixel is the sum of a window of the image, times the flipped kernel.
convolved = convolve(backslashes, kernel)
figure, axes = plt.subplots(2, 4, figsize=(9, 4.8), layout="constrained")
for step, (above, below) in enumerate(axes.T):
    row, column = 1, 1 + step
    plot.images(backslashes, **look, ax=above).set_title(f"Step {step + 1}")
    plot.images(convolved, **look, ax=below)
    frame = {"fill": False, "color": "#e69f00", "lw": 3}
    above.add_patch(plt.Rectangle((column - 1.5, row - 1.5), 3, 3, **frame))
    below.add_patch(plt.Rectangle((column - 0.5, row - 0.5), 1, 1, **frame))
axes[0, 0].set_ylabel("the window")
axes[1, 0].set_ylabel("its diagonal's sum")
figure.savefig("sliding_window.png")

# ReLU drops what is negative. Pooling keeps the largest of each 2 × 2 block, ragged ones too.
noise = np.random.default_rng(0).integers(-9, 10, (5, 5))
pooled = image.max_pool(noise)
print(f"Pooling turns {noise.shape} into {pooled.shape}:\n{pooled}")
titles = "image", "its ReLU", "its max pool"
ax = plot.images([noise, image.relu(noise), pooled], titles, values=True)
ax.figure.savefig("pooling.png")
