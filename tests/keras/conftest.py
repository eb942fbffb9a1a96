"""The comparisons run real Keras on JAX; Keras reads its back end when it is first imported."""

import os

os.environ["KERAS_BACKEND"] = "jax"
