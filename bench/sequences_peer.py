"""The rows of sequences.cpp under jax.jit, torch.compile or PyTorch's CUDA graphs.

They are printed as harness.h prints them, but without values to check.
"""

import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

Call = Callable[[], object]


def report(name: str, call: Call, finish: Call = lambda: None) -> None:
    def seconds_per_call(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        finish()
        return (time.perf_counter() - start) / calls

    first = seconds_per_call(1)
    if name == "chain-1k":
        print(f"first-call\t{first}")
    calls = 1
    while seconds_per_call(calls) * calls < 0.02:
        calls *= 2
    print(f"cached/{name}\t{statistics.median(seconds_per_call(calls) for _ in range(7))}")


def report_chains(make: Callable[[int], Call]) -> None:
    report("chain-1k", make(1 << 10))
    report("chain-16m", make(1 << 24))


def with_torch() -> None:
    import torch

    def make_chain(size: int) -> Call:
        chain = torch.compile(lambda a, b: (a * b + a).sigmoid() * (b - 0.5) + a, dynamic=False)
        a, b = torch.rand(size) * 2 - 1, torch.rand(size) * 2 - 1
        return lambda: chain(a, b)

    report_chains(make_chain)


def torch_losses(device: str) -> dict[str, tuple[Any, Callable[[], Any]]]:
    """Returns each step's modules and loss function."""
    import torch
    from torch import nn

    mlp = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    ).to(device)
    images, labels = torch.rand(128, 784).to(device), torch.randint(10, (128,)).to(device)
    cell = nn.ModuleList([nn.Linear(32, 512), nn.Linear(128, 512)]).to(device)
    sequence = torch.rand(64, 16, 32).to(device)

    def unrolled() -> Any:
        h = c = torch.zeros(16, 128, device=device)
        for x in sequence:
            gates = (cell[0](x) + cell[1](h)).chunk(4, 1)
            c = gates[1].sigmoid() * c + gates[0].sigmoid() * gates[2].tanh()
            h = gates[3].sigmoid() * c.tanh()
        return h.square().mean()

    return {
        "mlp": (mlp, lambda: nn.functional.cross_entropy(mlp(images), labels)),
        "lstm": (cell, unrolled),
    }


def with_cuda_graphs() -> None:
    import torch

    def report_graph(name: str, modules: Any, loss: Callable[[], Any]) -> None:
        adam = torch.optim.Adam(modules.parameters(), fused=True, capturable=True)
        # Warm up on a side stream, so that lazily created state exists before the capture.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                loss().backward()
                adam.step()
                adam.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            loss().backward()
            adam.step()
        report(name, graph.replay, torch.cuda.synchronize)

    for name, (modules, loss) in torch_losses("cuda").items():
        report_graph(name, modules, loss)


def with_jax() -> None:
    import jax
    import jax.numpy as jnp

    def sample_uniform(*shape: int) -> Any:
        return jax.random.uniform(jax.random.key(sum(shape)), shape, minval=-1)

    def make_chain(size: int) -> Call:
        chain = jax.jit(lambda a, b: jax.nn.sigmoid(a * b + a) * (b - 0.5) + a)
        a, b = sample_uniform(size), sample_uniform(size) * 0.5
        return lambda: chain(a, b).block_until_ready()

    def compute_loss(layers: Any, x: Any, y: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = jnp.tanh(x @ weight + bias)
        return jnp.mean((x @ layers[-1][0] + layers[-1][1] - y) ** 2)

    def adam_step(state: Any, x: Any, y: Any) -> Any:
        layers, means, squares, steps = state
        loss, grads = jax.value_and_grad(compute_loss)(layers, x, y)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
        rate, unbias = 1e-3 / (1 - 0.9**steps), 1 / (1 - 0.999**steps)
        layers = jax.tree.map(
            lambda p, m, v: p - rate * m / (jnp.sqrt(v * unbias) + 1e-8), layers, means, squares
        )
        return (layers, means, squares, steps + 1), loss

    layers = [
        (sample_uniform(a, b) / a**0.5, sample_uniform(b) / a**0.5)
        for a, b in pairwise([8, 64, 64, 4])
    ]
    state = (layers, *(jax.tree.map(jnp.zeros_like, layers) for _ in range(2)), jnp.ones(()))
    step, x, y = jax.jit(adam_step, donate_argnums=0), sample_uniform(32, 8), sample_uniform(32, 4)

    def tiny() -> None:
        nonlocal state
        state, loss = step(state, x, y)
        loss.block_until_ready()

    report_chains(make_chain)
    report("tiny", tiny)


if __name__ == "__main__":
    PEERS = {"torch.compile": with_torch, "jax.jit": with_jax, "cuda-graphs": with_cuda_graphs}
    PEERS[sys.argv[1]]()
