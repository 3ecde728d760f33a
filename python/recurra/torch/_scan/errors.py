"""The error of a cell that cannot be compiled."""


class ScanError(RuntimeError):
    """A cell cannot be compiled. Only a `strict` scan lets it out."""
