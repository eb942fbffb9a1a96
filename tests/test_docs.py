"""The documents' code and the examples run as they are written."""

import gzip
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

from tests.datasets.files import idx
from tests.plot.reading import needs_dot

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GALLERY = (ROOT / "docs/gallery.md").read_text("utf-8")
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
LARGEST_PICTURE = 40_000  # bytes

# What each example must print: a pattern, then the range of each number that it captures.
N = r"([-+\d.]+)"
RESULTS = {
    "backpropagation.py": [
        (rf"dloss/d{weight}: by hand (\S+), by graph.grad \1\n",)
        for weight in ("w1", "b1", "w2", "b2")
    ],
    "convolution.py": [(r"(?:.*equal to SciPy's: True\n){5}",), (r"\(5, 5\) into \(3, 3\)",)],
    "descent.py": [
        ("2.403340 2.049061 2.386530 2.075486 2.376184\n  It did not converge",),
        ("from 2: 2.333333 2.255556 2.250027 2.250000",),
        (rf"from 1: {N}", (1, 3)),
        ("α = 0.32, x = 2.60",),
        ("by 90.000 to 90.000 degrees",),
    ],
    "diagrams.py": [(r'label="matmul\\nfloat32 \(3, None\)"',)],
    "digits.py": [(rf"Test accuracy: {N}%", (97, 100))],
    "dqn.py": [(rf"up after {N} s\n.* at most {N} degrees", (3, 6), (0, 5))],
    "forecast.py": [
        (rf"earlier: .* {N} ppm.*\n.*rise: .* {N} ppm", (1.7, 1.8), (0.85, 0.9)),
        (rf"GRU: mean error of {N} ppm", (0.4, 0.75)),
    ],
    "gan.py": [(rf"reads {N}% .*\nThey vary {N}%", (96, 100), (70, 110))],
    "graphs.py": [
        ("Constants: 5\nPlaceholders: 5\n",),
        (r"\[-0.080007  0.613301  0.095002\] at a cost of 19.71248",),
        (rf"within {N} of", (0, 0.1)),
        *((rf"Batches of {size}: accuracy {N}%", (97, 100)) for size in (400, 50, 1)),
        ("margin of 1,000: 1000.0",),
    ],
    "matrix_completion.py": [
        (rf"{kind}, {count} threads: .* error {N}", (0.1, 0.2))  # the noise is 0.1
        for kind in ("no lock", "locked")
        for count in (1, 4)
    ],
    "moons.py": [("Total params: 25 ",), (rf"Test accuracy: {N}%", (99.1, 100))],
    "neural_network.py": [
        (rf"Sigmoid network: {N}%, at a cost of {N}", (88, 92), (0.33, 0.39)),
        (rf"SVM, 5 folds: {N}%\nModern network, 5 folds: {N}%", (94, 95.3), (96, 100)),
    ],
    "perceptron.py": [(rf"accuracy 100%\nHinge loss: from {N} to {N}", (0.8, 2), (0, 0.4))],
    "physics_informed.py": [(rf"Adam: .* {N}\nL-BFGS: .* {N}", (0.005, 0.1), (0, 0.005))],
    "quantiles.py": [("Stopped early",), (rf"ranges hold {N}%", (65, 90))],
    "seq2seq.py": [(rf"forcing: {N}%\n.*held out: {N}%", (89, 93), (58, 68))],
    "slashes.py": [
        (rf"fixed kernels: {N}%", (85, 100)),
        ("learned kernels: 100%",),
        (r"(?:Layer \w+ equals the stage by hand: True\n){3}",),
    ],
    "stochastic_descent.py": [
        (r"(?:.*: loss from [\d.]+ to [\d.]+\n){6}",),
        ("a = 0.5: 1.0 0.5 0.25 0.125 0.0625",),
        ("average of 3: nan nan 0.3333 0.0",),
    ],
    "transfer.py": [(rf"2 weights .* {N}%\n.*7 weights .* {N}%", (80, 100), (85, 100))],
    "xor.py": [("tanh: -0.0569 0.4005 0.4005 -0.0569",), ("relu: 0.0000 1.0000 1.0000 0.0000",)],
}
EXAMPLES = [
    pytest.param(file, id=file.name, marks=[needs_dot] if file.name == "diagrams.py" else [])
    for file in sorted(ROOT.glob("examples/*.py"))
    if not file.name.startswith(("fashion_", "gpt", "text_"))  # these are given data
]


def code_of(page):
    """Return a page's Python blocks as one script, with each line at its number in the page."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script


def run(folder, *arguments):
    """Run Python in a process of its own, so that no setting leaks, and return what it prints."""
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def anchors_of(page):
    """Return the names that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def pictures_of(example):
    return re.findall(r'"(\w+\.png)"', example.read_text("utf-8"))


def accuracy_in(output):
    return float(re.search(r"^Test accuracy: ([\d.]+)%$", output, re.MULTILINE)[1])


def test_only_python_blocks_are_taken_from_a_page():
    page = "```python\na = 1\n```\n```py\nb = 2\n```\n- Item\n  ```python\n  c = 3\n  ```\n"
    assert code_of(page) == "\na = 1\n\n\n\n\n\n\nc = 3\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_code_of_a_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(code_of(page.read_text("utf-8")), "utf-8")
    run(tmp_path, script)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in LINK.findall(prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {ROOT / path for path, _ in LINK.findall(prose_of(readme))}


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_prints_its_results_and_draws_its_pictures(example, tmp_path):
    output = run(tmp_path, example)
    assert output
    for pattern, *ranges in RESULTS.get(example.name, []):
        assert (found := re.search(pattern, output)), f"{pattern} is not in:\n{output}"
        for group, (low, high) in enumerate(ranges, 1):
            assert low <= float(found[group]) <= high, found[0]
    for name in pictures_of(example):
        assert np.ptp(matplotlib.image.imread(tmp_path / name)[..., :3]) > 0.5


def test_the_gallery_shows_a_small_copy_of_each_picture_of_its_examples():
    linked = set(re.findall(r"\(\.\./examples/(\w+\.py)\)", GALLERY))
    assert linked >= RESULTS.keys()
    pictures = [name for example in linked for name in pictures_of(ROOT / "examples" / example)]
    assert sorted(re.findall(r"\(images/(\w+\.png)\)", GALLERY)) == sorted(pictures)
    for name in pictures:
        assert (ROOT / "docs/images" / name).stat().st_size < LARGEST_PICTURE


def write_stripes(folder, part, count, rng, mislabelled=0):
    """Write noisy images in MNIST's layout, whose class is the height of a bright stripe."""
    labels = rng.permutation(count) % 10
    images = rng.integers(100, size=(count, 28, 28))
    images += 150 * (np.arange(28) // 2 == labels[:, None] + 2)[..., None]
    labels[:mislabelled] = (labels[:mislabelled] + 5) % 10
    for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
        (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(idx(array.astype("uint8"))))


@pytest.mark.parametrize(("script", "epochs"), [("fashion_mnist.py", 5), ("fashion_fast.py", 3)])
def test_a_fashion_example_trains_on_the_folder_that_it_is_given(script, epochs, tmp_path, rng):
    write_stripes(tmp_path, "train", 640, rng)
    write_stripes(tmp_path, "t10k", 100, rng, mislabelled=10)  # so that it scores unlike the other
    output = run(tmp_path, ROOT / "examples" / script, tmp_path)
    assert f"Epoch {epochs}/{epochs}" in output
    assert 85 <= accuracy_in(output) <= 90


def test_the_text_example_learns_from_the_folder_that_it_is_given(tmp_path):
    for category, part in enumerate(("noun", "verb", "adj", "adv")):
        entries = [f"{row:08} {category:02} x | a kind of {part} {row}" for row in range(50)]
        (tmp_path / f"data.{part}").write_text("\n".join(["  a licence", *entries]))
    output = run(tmp_path, ROOT / "examples/text_classification.py", tmp_path)
    assert "category: 4 classes, 160 rows" in output
    assert re.findall(r"accuracy (.*)%", output) == 4 * ["100.0"]


def test_the_gpt_learns_a_text_and_goes_on_with_it_from_its_cache(tmp_path):
    line = "the quick brown fox jumps over the lazy dog\n"
    (tmp_path / "fox.txt").write_text(100 * line)
    output = run(tmp_path, ROOT / "examples/gpt.py", "fox.txt", "150")
    assert float(re.search(rf"Validation loss: {N}", output)[1]) < 0.15
    assert output.count(line) >= 8
