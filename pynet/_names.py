"""How the names of classes are spelled elsewhere."""

import re


def snake_case(name: str) -> str:
    """Spell a class's name as Keras does for its objects: MaxPooling2D → max_pooling2d."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", name).lower()
