"""Draw speed.png from the table of training steps in docs/performance.md."""

import re

import matplotlib.pyplot as plt
from redraw import HERE, shrink

page = (HERE.parent / "performance.md").read_text("utf-8")
rows = re.findall(r"^\| (\w+) \|.*s \| ([\d.]+)× \|.*% \|$", page, re.MULTILINE)

figure, axes = plt.subplots(figsize=(8.5, 2.8), layout="constrained")
bars = axes.bar([name for name, _ in rows], [float(ratio) for _, ratio in rows], color="#0072b2")
axes.bar_label(bars, fmt="%.1f×")
axes.axhline(1, color="#d55e00", label="the faster of PyTorch and JAX")
axes.set(xlabel="network", ylabel="relative training speed")
axes.margins(y=0.25)
axes.spines[["top", "right"]].set_visible(False)
axes.legend(loc="upper right", frameon=False)
figure.savefig(HERE / "speed.png")
shrink(HERE / "speed.png", HERE / "speed.png")
