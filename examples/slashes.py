"""A convolutional network that tells / from \\, first with kernels set by hand, then learned."""

import matplotlib.pyplot as plt
import numpy as np

import pynet
from pynet import backend, image, layers, metrics, optimizers, plot

pynet.utils.set_random_seed(0)
pictures, labels = pynet.datasets.make_slashes()  # class 0 is a slash, and class 1 a backslash
backslash = (2 * np.eye(3) - 1) / 9
kernels = np.stack([backslash, backslash[::-1]])

# The three stages, by hand. Their shape is (images, kernels, height, width).
convolved = np.stack([image.convolve(pictures, kernel, "constant") for kernel in kernels], axis=1)
stages = {"conv": convolved, "relu": image.relu(convolved)}
stages["pool"] = image.max_pool(stages["relu"])

# The same stages as layers, with a classifier on top.
backend.set_image_data_format("channels_first")
x, y = pictures[:, None], pynet.utils.to_categorical(labels)
inputs = pynet.Input((1, 6, 6))
optimizer = optimizers.SGD(lr=0.01, decay=1e-6, momentum=0.9, nesterov=True)


def build(trainable):
    conv = layers.Conv2D(2, 3, padding="same", use_bias=False, trainable=trainable, name="conv")
    maps = layers.Activation("relu", name="relu")(conv(inputs))
    maps = layers.MaxPooling2D(pool_size=(2, 2), name="pool")(maps)
    model = pynet.Model(inputs, layers.Dense(2, activation="softmax")(layers.Flatten()(maps)))
    scores = ["accuracy", metrics.categorical_crossentropy]
    model.compile(optimizer, "categorical_crossentropy", metrics=scores)
    return model


models = {"fixed": build(trainable=False), "learned": build(trainable=True)}
models["fixed"].layers[1].set_weights([kernels.transpose(1, 2, 0)[:, :, None]])  # (3, 3, 1, 2)
for name, model in models.items():
    model.fit(x, y, epochs=500, verbose=0)
    print(f"Accuracy with {name} kernels: {model.evaluate(x, y, verbose=0)[1]:.0%}")
for name, by_hand in stages.items():
    output = backend.function(inputs, models["fixed"].get_layer(name).output)(x)
    print(f"Layer {name} equals the stage by hand:", np.allclose(output, by_hand, atol=1e-6))

# Ten of the images, and under them what each kernel makes of them.
figure, axes = plt.subplots(4, figsize=(9, 7.5), height_ratios=(1, 2, 2, 2), layout="constrained")
plot.images(pictures[:10], columns=10, ax=axes[0]).set_title("Images")
for ax, (name, maps) in zip(axes[1:], stages.items(), strict=True):
    plot.images([*maps[:10, 0], *maps[:10, 1]], columns=10, limits=(-1, 1), ax=ax)
    ax.set(title=f"After {name}", ylabel="kernel /        kernel \\")
figure.savefig("slash_stages.png")

layout = [["fixed", "answers"], ["learned", "answers"]]
figure, axes = plt.subplot_mosaic(
    layout, figsize=(8.5, 4.6), width_ratios=(2, 3), layout="constrained"
)
order = np.argsort(labels)
for (name, model), marker in zip(models.items(), "ox", strict=True):
    plot.kernels(model.get_layer("conv"), values=True, ax=axes[name])
    axes[name].set_title(f"The {name} kernels")
    axes["answers"].plot(model.predict(x[order])[:, 1], marker, label=f"{name} kernels")
axes["answers"].axvline(9.5, color="0.7")
axes["answers"].set_xticks([4.5, 14.5], ["ten slashes", "ten backslashes"])
axes["answers"].set(title="Both models' answers", xlabel="image", ylabel="probability of backslash")
axes["answers"].legend()
figure.savefig("slash_kernels.png")
