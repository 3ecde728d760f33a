"""What a layer or a cell of Recurra's needs in order to pass for PyTorch's."""

from typing import Any

from torch import fx, nn

# For each class that users see, PyTorch's own, if it has one. Users' subclasses are not listed.
ORIGINALS: dict[type[nn.Module], type[nn.Module] | None] = {}


class Replacement(nn.Module):
    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__.startswith("recurra.") and not cls.__name__.startswith("_"):
            ORIGINALS[cls] = getattr(nn, cls.__name__, None)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        # `torch.fx` takes only PyTorch's own modules for leaves.
        for value in (*arguments, *keywords.values()) if type(self) in ORIGINALS else ():
            first = value[0] if type(value) in (tuple, list) and value else value
            if isinstance(first, fx.Proxy) and isinstance(tracer := first.tracer, fx.Tracer):
                return tracer.create_proxy("call_module", tracer.path_of_module(self), arguments, keywords)
        return super().__call__(*arguments, **keywords)

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets PyTorch's own module, with the same attributes. A subclass may compute something else."""
        if (original := ORIGINALS.get(type(self))) is None:
            return self
        module = object.__new__(original)
        module.__dict__ = self.__dict__
        return module
