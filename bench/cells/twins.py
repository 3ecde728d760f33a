"""Five of cells.py's steps in JAX, on the same parameters by name. JAX's scan is the fastest peer on small cells."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import log_sigmoid, sigmoid


def linear(p: Any, name: str, x: Any) -> Any:
    return x @ p[f"{name}.weight"] + p.get(f"{name}.bias", 0)


def norm(p: Any, name: str, x: Any, eps: float = 1e-5) -> Any:
    x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + eps)
    return x * p[f"{name}.weight"] + p[f"{name}.bias"]


def LNLSTM(p: Any, x: Any, h: Any, c: Any) -> Any:
    i, f, g, o = jnp.split(norm(p, "nx", linear(p, "wx", x)) + norm(p, "nh", linear(p, "wh", h)), 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(norm(p, "nc", c)), c


def DreamerGRU(p: Any, x: Any, h: Any) -> Any:
    r, n, u = jnp.split(norm(p, "net.1", linear(p, "net.0", jnp.concatenate([x, h], -1)), 1e-3), 3, -1)
    u = sigmoid(u - 1)
    return (u * jnp.tanh(sigmoid(r) * n) + (1 - u) * h,)


def SLSTM(p: Any, x: Any, h: Any, c: Any, n: Any, m: Any) -> Any:
    rows, heads = len(x), len(p["R"])
    recurrent = jnp.einsum("bhd,hdge->bghe", h.reshape(rows, heads, -1), p["R"]).reshape(rows, -1)
    i, f, z, o = jnp.split(linear(p, "wx", x) + recurrent, 4, -1)
    kept = log_sigmoid(f) + m
    m = jnp.maximum(kept, i)
    i, f = jnp.exp(i - m), jnp.exp(kept - m)
    c, n = f * c + i * jnp.tanh(z), f * n + i
    return sigmoid(o) * c / jnp.maximum(n, 1e-6), c, n, m


def MinGRU(p: Any, x: Any, h: Any) -> Any:
    n = linear(p, "n", x)
    return (h + sigmoid(linear(p, "z", x)) * (jnp.where(n >= 0, n + 0.5, sigmoid(n)) - h),)


def CfC(p: Any, x: Any, h: Any) -> Any:
    t = 1.7159 * jnp.tanh(0.666 * linear(p, "trunk", jnp.concatenate([x[:, :-1], h], 1)))
    s = sigmoid(linear(p, "a", t) * x[:, -1:] + linear(p, "b", t))
    return (jnp.tanh(linear(p, "f", t)) * (1 - s) + s * jnp.tanh(linear(p, "g", t)),)


STEPS: dict[str, Callable[..., Any]] = {step.__name__: step for step in (LNLSTM, DreamerGRU, SLSTM, MinGRU, CfC)}


def training_step(cell: Any, xs: Any) -> Any:
    """A call that gives the loss and its gradients for the parameters and the input."""
    step = STEPS[type(cell).__name__]

    def loss(p: Any, xs: Any) -> Any:
        def body(state: Any, x: Any) -> Any:
            state = step(p, x, *state)
            return state, state[0]

        return (jax.lax.scan(body, (jnp.zeros((xs.shape[1], cell.H)),) * cell.states, xs)[1] ** 2).sum()

    # Matrices are [in, out], as in Flax: XLA is several times slower with a transposition in the loop.
    parameters = {k: jnp.asarray((v.T if v.ndim == 2 else v).numpy()) for k, v in cell.state_dict().items()}
    arguments = parameters, jnp.asarray(xs.detach().numpy())
    compiled = jax.jit(jax.value_and_grad(loss, (0, 1)))
    return lambda: jax.block_until_ready(compiled(*arguments))[0]
