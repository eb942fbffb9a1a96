"""Models in files: pynet's own format, and the choice of a format by a file's name."""
