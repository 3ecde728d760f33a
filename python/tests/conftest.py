import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(params=["short", "packed"])
def either_path(request, monkeypatch):
    """Small calls read the weights where they lie. This also sends them the way of large ones."""
    if request.param == "packed":
        monkeypatch.setattr("recurra.torch._dispatch.MOST_TOKENS", 0)
