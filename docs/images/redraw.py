"""Run the examples that the gallery links to, and keep a small copy of each picture it shows."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
COLOURS = 64


def shrink(source: Path, target: Path) -> None:
    """Save a picture with a palette, which takes about a third of the space."""
    picture = Image.open(source).convert("RGB")
    few = picture.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE, kmeans=1)
    palette = np.reshape(few.getpalette(), (-1, 3))
    palette[palette.sum(1).argmax()] = 255  # pale colours would tint the background
    few.putpalette(palette.ravel().tolist())
    few.save(target, optimize=True)


def main(chosen: list[str]) -> None:
    """Redraw the pictures of the chosen examples, or of all."""
    gallery = (HERE.parent / "gallery.md").read_text("utf-8")
    linked = dict.fromkeys(re.findall(r"\(\.\./examples/(\w+\.py)\)", gallery))
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen or linked:
            command = [sys.executable, str(HERE.parents[1] / "examples" / name)]
            environment = os.environ | {"MPLBACKEND": "agg"}
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE)
        for picture in sorted(Path(folder).glob("*.png")):
            if f"(images/{picture.name})" in gallery:
                shrink(picture, HERE / picture.name)
                print(f"{picture.name}: {(HERE / picture.name).stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    main(sys.argv[1:])
