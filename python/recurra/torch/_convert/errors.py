"""Why a module has no model."""


class ConversionError(ValueError):
    """A module cannot be captured, or its model does not give its results."""


def summary(error: BaseException) -> str:
    """The line that says most in one of PyTorch's errors, which may hold a whole graph."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    if isinstance(error, ConversionError):
        return str(error)
    # TorchScript ends its own traceback with the error, and `torch.onnx` begins with advice.
    if lines[0].startswith("The following operation failed in the TorchScript interpreter"):
        return lines[-1][:300]
    if error.__cause__ is not None and type(error).__module__.startswith("torch.onnx"):
        return summary(error.__cause__)
    return lines[0].split("  [Caused by")[0][:300]
