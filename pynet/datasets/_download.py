"""Downloads files into the user's cache, and checks them."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Download:
    """The published files of one data set."""

    name: str
    url: str
    checksums: Mapping[str, str]
    """The SHA-256 of each file, by its name."""

    def fetch(self, file: str) -> Path:
        """Return the cached file, after downloading it if it is missing or damaged."""
        import pooch

        cache = Path(os.environ.get("PYNET_DATA_DIR") or pooch.os_cache("pynet"))
        url, watched = self.url + file, sys.stderr is not None and sys.stderr.isatty()
        try:
            return Path(
                pooch.retrieve(
                    url, self.checksums[file], file, cache / self.name, progressbar=watched
                )
            )
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
            raise OSError(
                f"could not download {url}: {error}\n"
                f"If you have the files, call {self.name}.load_data(path=FOLDER)."
            ) from error
