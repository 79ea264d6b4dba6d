"""Checks Rote's modules, optimizers, schedules and files against PyTorch, NumPy and TensorBoard."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn, optim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.optim import lr_scheduler as schedules
from torch.testing import assert_close

Named = dict[str, torch.Tensor]
Check = tuple[str, Callable[[], None]]


def run_rote(case: str, source: str, target: str = "out.safetensors") -> Named:
    subprocess.run([sys.argv[1], case, source, target], check=True)
    return dict(load_file(target)) if target.endswith(".safetensors") else {}


def add_prefix(prefix: str, tensors: Named) -> Named:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def flatten_outputs(result: Any) -> list[torch.Tensor]:
    return (
        [result]
        if torch.is_tensor(result)
        else [t for part in result for t in flatten_outputs(part)]
    )


def check_layer(name: str, module: Any, call: Any = None, **inputs: torch.Tensor) -> None:
    initial = {key: value.clone() for key, value in module.state_dict().items()}
    for parameter in module.double().parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    inputs = {"x": torch.randn(3, 6, 32).double()} | inputs
    torch.save({"state": module.state_dict(), **inputs}, "in.pt")
    ours = run_rote(name, "in.pt")
    for key, theirs in initial.items():
        actual = ours.pop("first." + key)
        if theirs.numel() >= 200 or theirs.min() == theirs.max():
            assert_close(actual.double().norm(), theirs.double().norm(), rtol=0.15, atol=0)
    outputs = flatten_outputs(call(module, **inputs) if call else module(inputs["x"]))
    torch.stack([output.sin().sum() for output in outputs]).sum().backward()
    expected = {f"output.{i}": output for i, output in enumerate(outputs)}
    expected |= {f"grad.{key}": value.grad for key, value in module.named_parameters()}
    assert_close(ours, expected | add_prefix("state.", module.state_dict()), rtol=1e-9, atol=1e-9)


def call_packed(module: Any, x: torch.Tensor, lengths: torch.Tensor) -> Any:
    output, state = module(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    return pad_packed_sequence(output, True)[0], state


def layer_checks() -> Iterator[Check]:
    def case(name: str, *arguments: Any, **inputs: torch.Tensor) -> Check:
        return name, partial(check_layer, name, *arguments, **inputs)

    def call_attention(module: Any, x: torch.Tensor, y: torch.Tensor, padding: torch.Tensor) -> Any:
        return module(x, y, y, padding)

    yield case("Linear", nn.Linear(32, 40))
    yield case("Conv1d", nn.Conv1d(6, 40, 3, 2, 1, groups=2))
    images = torch.randn(2, 6, 4, 5).double()
    yield case("ConvTranspose2d", nn.ConvTranspose2d(6, 40, (2, 3), 2, 0, 1), x=images)
    yield case("BatchNorm1d", nn.BatchNorm1d(6))
    yield case("InstanceNorm1d", nn.InstanceNorm1d(6, affine=True, track_running_stats=True))
    norms = nn.GroupNorm(2, 6), nn.PReLU(6), nn.LayerNorm(32), nn.RMSNorm(32, 1e-6)
    yield case("Sequential", nn.Sequential(*norms, nn.AvgPool1d(2), nn.Flatten()))
    yield case("Embedding", nn.Embedding(40, 8, 1), x=torch.randint(5, (9, 4)))
    yield case("EmbeddingBag", nn.EmbeddingBag(40, 8), x=torch.randint(5, (9, 4)))
    for cell in nn.RNNCell(32, 20, True, "relu"), nn.GRUCell(32, 20), nn.LSTMCell(32, 20):
        yield case(type(cell).__name__, cell, x=torch.randn(3, 32).double())
    yield case("RNN", nn.RNN(32, 20, 2))
    for kind, layers in (nn.GRU, 1), (nn.LSTM, 2):
        module = kind(32, 20, layers, batch_first=True, bidirectional=True)
        yield case(kind.__name__, module, call_packed, lengths=torch.tensor([2, 6, 1]))
    padding = torch.arange(5) > torch.tensor([[4], [0], [2]])
    for name, width in ("MultiheadAttention", 32), ("MultiheadAttention-widths", 20):
        module = nn.MultiheadAttention(32, 4, kdim=width, vdim=width, batch_first=True)
        yield case(
            name, module, call_attention, y=torch.randn(3, 5, width).double(), padding=padding
        )
    encoder = nn.TransformerEncoderLayer(32, 4, 50, 0, "gelu", norm_first=True)
    yield case("TransformerEncoderLayer", encoder)
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(32, 4, 50, 0, batch_first=True), 2)
    causal_mask = torch.ones(6, 6).triu(1).bool()
    memory = torch.randn(3, 5, 32).double()
    yield case("TransformerDecoder", decoder, lambda m, x, y: m(x, y, causal_mask), y=memory)


def check_optimizer(name: str, make: Any, scheduler: Any = None) -> None:
    x, y, weight = (torch.randn(shape).double() for shape in ((30, 7), (30, 3), (3, 7)))
    torch.save({"x": x, "y": y, "weight": weight}, "in.pt")
    optimizer = make([weight.requires_grad_()])
    schedule = scheduler and scheduler(optimizer)

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss((x @ weight.T).tanh(), y) + 0.01 * weight.square().sum()
        loss.backward()
        if not isinstance(optimizer, optim.LBFGS):
            nn.utils.clip_grad_norm_([weight], 0.3)
        return loss

    trajectory = []
    for _ in range(50):
        loss = optimizer.step(closure)
        if schedule:
            schedule.step(*[loss.item()] * isinstance(schedule, schedules.ReduceLROnPlateau))
        trajectory.append(weight.detach().clone())
    assert_close(run_rote(name, "in.pt")["path"], torch.stack(trajectory), rtol=1e-7, atol=1e-7)


def warm_cosine(optimizer: Any) -> Any:
    parts = (
        schedules.LinearLR(optimizer, 0.1, 1, 10),
        schedules.CosineAnnealingLR(optimizer, 40, 0.01),
    )
    return schedules.SequentialLR(optimizer, parts, [10])


def optimizer_checks() -> Iterator[Check]:
    sgd = partial(optim.SGD, lr=0.5, momentum=0.5)
    plateau = partial(
        schedules.ReduceLROnPlateau, factor=0.5, patience=2, threshold=0.1, cooldown=1
    )
    cases: dict[str, list[Any]] = {
        "SGD": [lambda p: optim.SGD(p, 0.1, 0.9, 0.1, 0.01)],
        "SGD-nesterov": [lambda p: optim.SGD(p, 0.1, 0.9, nesterov=True, maximize=True)],
        "Adam": [lambda p: optim.Adam(p, weight_decay=0.01)],
        "AdamW": [lambda p: optim.AdamW(p, 0.05, amsgrad=True)],
        "Adagrad": [lambda p: optim.Adagrad(p, lr_decay=0.1, initial_accumulator_value=0.1)],
        "RMSprop": [optim.RMSprop],
        "RMSprop-centered": [lambda p: optim.RMSprop(p, momentum=0.5, centered=True)],
        "LBFGS": [lambda p: optim.LBFGS(p, 0.1, 2, history_size=5)],
        "LBFGS-wolfe": [lambda p: optim.LBFGS(p, 1, 2, 30, line_search_fn="strong_wolfe")],
        "StepLR": [sgd, lambda o: schedules.StepLR(o, 7, 0.5)],
        "ExponentialLR": [sgd, lambda o: schedules.ExponentialLR(o, 0.9)],
        "LinearLR": [sgd, schedules.LinearLR],
        "CosineAnnealingLR": [sgd, warm_cosine],
        "OneCycleLR": [optim.Adam, lambda o: schedules.OneCycleLR(o, 0.1, 50)],
        "ReduceLROnPlateau": [lambda p: optim.SGD(p, 0.5), plateau],
    }
    for name, factories in cases.items():
        yield name, partial(check_optimizer, name, *factories)


def check_read(name: str, write: Callable[[str], object], expected: Named) -> None:
    write(name)
    assert_close(run_rote("copy", name), expected, rtol=0, atol=0)


def check_written(tensors: Named) -> None:
    save_file(tensors, "in.safetensors")
    run_rote("copy", "in.safetensors", "out.npz")
    assert_close({key: torch.tensor(array) for key, array in np.load("out.npz").items()}, tensors)
    run_rote("copy", "in.safetensors", "out.safetensors.index.json")
    shards = json.loads(Path("out.safetensors.index.json").read_text())["weight_map"]
    assert_close({key: load_file(shard)[key] for key, shard in shards.items()}, tensors)


def check_curves() -> None:
    save_file({"loss/é": torch.tensor([1.5, -2])}, "in.safetensors")
    run_rote("curves", "in.safetensors", "logs")
    points = EventAccumulator("logs").Reload().Scalars("loss/é")
    assert [(point.step, point.value) for point in points] == [(0, 1.5), (1 << 33, -2)]


def file_checks() -> Iterator[Check]:
    def case(name: str, write: Callable[[str], object], expected: Named) -> Check:
        return name, partial(check_read, name, write, expected)

    base = torch.arange(24).view(2, 3, 4)
    types = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
    plain = {name: base.to(getattr(torch, name)).clone() for name in types}
    plain |= {"scalar": torch.tensor(1.5), "empty": torch.ones(0, 2)}
    irregular = plain | {"bf": base.bfloat16(), "view": base.permute(2, 0, 1)[1:], "tied": base}
    net = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Sequential(nn.BatchNorm1d(3)))
    state = net.state_dict()
    yield case("plain.pt", partial(torch.save, irregular), irregular)
    yield case("protocol5.pt", partial(torch.save, irregular, pickle_protocol=5), irregular)
    yield case(
        "older.pth", partial(torch.save, irregular, _use_new_zipfile_serialization=False), irregular
    )
    nested = {"epoch": 3, "model": state, "note": np.float64(2), "path": Path("a")}
    numbers = {"epoch": torch.tensor(3), "note": torch.tensor(2.0, dtype=torch.float64)}
    yield case("nested.ckpt", partial(torch.save, nested), add_prefix("model.", state) | numbers)
    yield case("module.pt", partial(torch.save, net), state)
    yield case("script.pt", torch.jit.script(net).save, state)
    yield case("traced.pt", torch.jit.trace(net.eval(), torch.ones(1, 2, 4)).save, state)
    arrays = {name: tensor.numpy() for name, tensor in plain.items()}
    yield case("packed.npz", lambda name: np.savez_compressed(name, **arrays), plain)
    fortran = np.asfortranarray(base.numpy().astype(">f8"))
    yield case("fortran.npy", lambda name: np.save(name, fortran), {"fortran": base.double()})
    yield "written files", partial(check_written, plain)
    yield "TensorBoard", check_curves


def main() -> int:
    warnings.simplefilter("ignore")
    torch.manual_seed(1)
    checks = [*layer_checks(), *optimizer_checks(), *file_checks()]
    passed = 0
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name, check in checks:
            try:
                check()
                passed += 1
            except (AssertionError, KeyError, subprocess.CalledProcessError) as problem:
                print(f"{name}: {problem}")
    print(f"{passed} of {len(checks)} checks of training and files pass")
    return passed < len(checks)


if __name__ == "__main__":
    sys.exit(main())
