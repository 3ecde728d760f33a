"""Custom recurrent cells, each in a different everyday style. All have forward(x, state) -> (y, state) and init(B).
Each has N inputs and H units.

Written from the papers' equations. State is a tensor or a tuple of tensors, as people write it.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Base(nn.Module):
    states = 1

    def __init__(self, H: int) -> None:
        super().__init__()
        self.H = H

    def init(self, B: int) -> Any:
        s = tuple(torch.zeros(B, self.H) for _ in range(self.states))
        return s if self.states > 1 else s[0]


class LNLSTM(Base):
    """nn.Linear, three nn.LayerNorm, chunk."""

    states = 2

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.wx, self.wh = nn.Linear(N, 4 * H, bias=False), nn.Linear(H, 4 * H, bias=False)
        self.nx, self.nh, self.nc = nn.LayerNorm(4 * H), nn.LayerNorm(4 * H), nn.LayerNorm(H)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        h, c = state
        i, f, g, o = (self.nx(self.wx(x)) + self.nh(self.wh(h))).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(self.nc(c))
        return h, (h, c)


class DreamerGRU(Base):
    """cat, one nn.Sequential(Linear, LayerNorm), split, a constant bias."""

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.net = nn.Sequential(nn.Linear(N + H, 3 * H, bias=False), nn.LayerNorm(3 * H, eps=1e-3))

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        r, n, u = torch.split(self.net(torch.cat([x, h], -1)), self.H, -1)
        u = torch.sigmoid(u - 1)
        h = u * torch.tanh(torch.sigmoid(r) * n) + (1 - u) * h
        return h, h


class ZoneoutLSTM(Base):
    """Wraps the stock nn.LSTMCell; draws random numbers; branches on self.training."""

    states = 2

    def __init__(self, N: int, H: int, p: float = 0.1) -> None:
        super().__init__(H)
        self.p = p
        self.cell = nn.LSTMCell(N, H)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        h0, c0 = state
        h, c = self.cell(x, (h0, c0))
        if self.training:
            h = torch.where(torch.rand_like(h) < self.p, h0, h)
            c = torch.where(torch.rand_like(c) < self.p, c0, c)
        else:
            h, c = torch.lerp(h, h0, self.p), torch.lerp(c, c0, self.p)
        return h, (h, c)


class EALSTM(Base):
    """Raw parameters stored [in, out], addmm and @, slicing. The static input gate rides unchanged in the state."""

    states = 3

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.W, self.U = nn.Parameter(torch.randn(N, 3 * H) / N**0.5), nn.Parameter(torch.randn(H, 3 * H) / H**0.5)
        self.b, self.static = nn.Parameter(torch.zeros(3 * H)), nn.Linear(27, H)

    def init(self, B: int) -> Any:
        return torch.zeros(B, self.H), torch.zeros(B, self.H), self.static(torch.ones(B, 27)).sigmoid()

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
        h, c, i = state
        a, H = torch.addmm(self.b, h, self.U) + x @ self.W, self.H
        c = a[:, :H].sigmoid() * c + i * a[:, 2 * H :].tanh()
        h = a[:, H : 2 * H].sigmoid() * c.tanh()
        return h, (h, c, i)


class SLSTM(Base):
    """Four states, block-diagonal recurrence by einsum, view and unbind, exp, logsigmoid, maximum, division."""

    states = 4

    def __init__(self, N: int, H: int, heads: int = 4) -> None:
        super().__init__(H)
        self.heads = heads
        d = H // heads
        self.wx, self.R = nn.Linear(N, 4 * H), nn.Parameter(torch.randn(heads, d, 4, d) * 0.5 / d**0.5)

    def forward(
        self, x: Tensor, state: tuple[Tensor, Tensor, Tensor, Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor, Tensor]]:
        h, c, n, m = state
        rec = torch.einsum("bhd,hdge->bghe", h.view(-1, self.heads, self.H // self.heads), self.R)
        i, f, z, o = (self.wx(x).view(-1, 4, self.H) + rec.reshape(-1, 4, self.H)).unbind(1)
        lf = F.logsigmoid(f) + m
        m = torch.maximum(lf, i)
        i, f = torch.exp(i - m), torch.exp(lf - m)
        c, n = f * c + i * z.tanh(), f * n + i
        h = o.sigmoid() * c / n.clamp(min=1e-6)
        return h, (h, c, n, m)


class MinGRU(Base):
    """No recurrent matrix; a Linear for each gate; lerp."""

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.z, self.n = nn.Linear(N, H), nn.Linear(N, H)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        n = self.n(x)
        h = torch.lerp(h, torch.where(n >= 0, n + 0.5, n.sigmoid()), self.z(x).sigmoid())
        return h, h


class LiGRU(Base):
    """Stabilised light GRU: relu, F.layer_norm without gain, a dropout mask kept for the sequence."""

    states = 2

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.w, self.u = nn.Linear(N, 2 * H), nn.Linear(H, 2 * H, bias=False)

    def init(self, B: int) -> Any:
        return torch.zeros(B, self.H), F.dropout(torch.ones(B, self.H), 0.1, self.training)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        h, mask = state
        a, z = (self.w(x) + F.layer_norm(self.u(h), [2 * self.H])).chunk(2, dim=-1)
        z = z.sigmoid()
        h = z * h + (1 - z) * F.relu(a) * mask
        return h, (h, mask)


class CfC(Base):
    """Two products in series; x's last column is the elapsed time, broadcast over units."""

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.trunk = nn.Linear(N - 1 + H, H)
        self.f, self.g, self.a, self.b = (nn.Linear(H, H) for _ in range(4))

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        t = 1.7159 * torch.tanh(0.666 * self.trunk(torch.cat((x[:, :-1], h), dim=1)))
        s = torch.sigmoid(self.a(t) * x[:, -1:] + self.b(t))
        h = torch.tanh(self.f(t)) * (1.0 - s) + s * torch.tanh(self.g(t))
        return h, h


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, v: Tensor) -> Tensor:
        ctx.save_for_backward(v)
        return (v > 0).float()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        return g / (1 + 25 * ctx.saved_tensors[0].abs()) ** 2


class LIF(Base):
    """Recurrent leaky integrate-and-fire: a custom autograd.Function, detach, a clamped learnt decay."""

    states = 2

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.fc, self.rec, self.beta = nn.Linear(N, H), nn.Linear(H, H, bias=False), nn.Parameter(torch.full((H,), 0.9))

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        s, v = state
        v = self.beta.clamp(0, 1) * v + self.fc(x) + self.rec(s) - s.detach()
        s = Spike.apply(v - 1.0)  # type: ignore[no-untyped-call]
        return s, (s, v)


class IndRNN(Base):
    """A diagonal recurrence."""

    def __init__(self, N: int, H: int) -> None:
        super().__init__(H)
        self.w, self.u = nn.Linear(N, H), nn.Parameter(torch.rand(H))

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        h = torch.relu(torch.addcmul(self.w(x), self.u, h))
        return h, h


CELLS: list[Any] = [LNLSTM, DreamerGRU, ZoneoutLSTM, EALSTM, SLSTM, MinGRU, LiGRU, CfC, LIF, IndRNN]


def unroll(cell: Any, xs: Tensor, state: Any) -> tuple[Tensor, Any]:
    ys = []
    for x in xs.unbind(0):
        y, state = cell(x, state)
        ys.append(y)
    return torch.stack(ys), state
