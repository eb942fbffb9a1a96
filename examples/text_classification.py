"""Tell a word's category from its dictionary definition, with Hogwild on sparse text.

Give the folder of WordNet's data files. Debian's package wordnet-base puts them in the default one.
"""

import sys
import time
from pathlib import Path

from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import train_test_split

from pynet.estimators import SGDClassifier

DEFAULT_FOLDER = Path("/usr/share/wordnet")
PARTS_OF_SPEECH = "noun", "verb", "adj", "adv"
SETTINGS = {"loss": "log_loss", "alpha": 1e-6, "max_iter": 10, "tol": None, "random_state": 0}


def read_glosses(folder):
    """Yield each definition, whether it is of a noun, and the number of its category."""
    for part in PARTS_OF_SPEECH:
        for line in (folder / f"data.{part}").read_text("utf-8").splitlines():
            if not line.startswith(" "):  # the licence is indented
                entry, _, gloss = line.partition(" | ")
                yield gloss, part == "noun", int(entry.split()[1])


def load_tasks(folder):
    """Return x_train, x_test, y_train and y_test for each task, by its name."""
    glosses, nouns, categories = zip(*read_glosses(folder), strict=True)
    x = HashingVectorizer(n_features=2**20, ngram_range=(1, 2)).transform(glosses)
    labels = {"noun or not": nouns, "category": categories}
    return {
        name: train_test_split(x, list(y), test_size=0.2, random_state=0)
        for name, y in labels.items()
    }


def main(folder):
    if not (folder / "data.noun").exists():
        sys.exit(f"{folder} has no data.noun. Give the folder of WordNet's data files.")
    for name, (x_train, x_test, y_train, y_test) in load_tasks(folder).items():
        rows, features = x_train.shape
        print(f"{name}: {len(set(y_train))} classes, {rows:,} rows, {features:,} features")
        for hogwild in False, True:
            model = SGDClassifier(**SETTINGS, hogwild=hogwild)
            started = time.perf_counter()
            model.fit(x_train, y_train)
            seconds = time.perf_counter() - started
            print(f"  {hogwild=}: {seconds:.2f} s, accuracy {model.score(x_test, y_test):.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_FOLDER)
