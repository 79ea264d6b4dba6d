"""The MessagePack client of bridge.cpp, which calls Rote."""

import subprocess
from dataclasses import dataclass, field
from typing import Any

import msgpack
import torch

DTYPES = (
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)


class UnsupportedArgument(Exception):
    """An argument that no C++ caller could pass."""


@dataclass
class Subscripts:
    indices: tuple[Any, ...]


@dataclass
class Call:
    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise UnsupportedArgument(f"unsupported dtype {dtype}")
    return str(dtype).removeprefix("torch.")


def collect_tensors(value: Any) -> list[torch.Tensor]:
    """Returns the tensors in `value`, in the order that the bridge decodes them."""
    if isinstance(value, Call):
        return collect_tensors([value.arguments, *value.keywords.values()])
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in collect_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def encode_tensor(tensor: torch.Tensor) -> dict[str, Any]:
    if tensor.layout != torch.strided or tensor.device.type != "cpu":
        raise UnsupportedArgument(f"expected a strided CPU tensor, got {tensor.layout}")
    return {
        "dtype": dtype_name(tensor.dtype),
        "memory": torch.empty(0, dtype=torch.uint8)
        .set_(tensor.untyped_storage())
        .numpy()
        .tobytes(),
        "sizes": list(tensor.shape),
        "strides": list(tensor.stride()),
        "offset": tensor.storage_offset(),
        "requires_grad": tensor.requires_grad,
    }


def encode_index(index: Any) -> Any:
    if isinstance(index, slice):
        return [index.start, index.stop, index.step]
    if isinstance(index, list | tuple):
        return encode(torch.tensor(index) if index else torch.empty(0, dtype=torch.int64))
    return "..." if index is Ellipsis else encode(index)


def encode(value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise UnsupportedArgument(f"integer {value} does not fit in 64 bits")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        return encode_tensor(value)
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, torch.memory_format):
        return str(value).removeprefix("torch.").removesuffix("_format").replace("_", "")
    if isinstance(value, Subscripts):
        return {"indices": [encode_index(index) for index in value.indices]}
    if isinstance(value, list | tuple):
        for key, kind in (("integers", int), ("reals", int | float), ("tensors", torch.Tensor)):
            if all(isinstance(item, kind) for item in value):
                return {key: [encode(item) for item in value]}
    raise UnsupportedArgument(f"unsupported argument {value!r}")


def decode_tensor(message: dict[str, Any] | None) -> torch.Tensor | None:
    if message is None:
        return None
    dtype = getattr(torch, message["dtype"])
    memory = bytearray(message["memory"])
    tensor = torch.frombuffer(memory, dtype=dtype) if memory else torch.empty(0, dtype=dtype)
    tensor = tensor.view(message["sizes"])
    tensor.was_contiguous = message["is_contiguous"]
    return tensor


class Bridge:
    def __init__(self, program: str) -> None:
        self.program = program
        self.start()

    def start(self) -> None:
        process = subprocess.Popen(
            [self.program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        assert process.stdin is not None
        self.requests = process.stdin
        self.replies = msgpack.Unpacker(process.stdout, max_buffer_size=1 << 30)
        self.names: set[str] = set(next(self.replies))

    def call(self, call: Call, weights: list[list[torch.Tensor | None]]) -> dict[str, Any]:
        """Returns "error", or "values" and a derivative for each list of weights."""
        request = {
            "name": call.name,
            "arguments": [encode(argument) for argument in call.arguments],
            "keywords": [[name, encode(value)] for name, value in call.keywords.items()],
            "weights": [[encode(weight) for weight in order] for order in weights],
        }
        self.requests.write(msgpack.packb(request))
        reply: dict[str, Any] | None = next(self.replies, None)
        if reply is None:
            self.start()
            return {"crash": "the bridge exited"}
        if "error" in reply:
            return reply
        return {part: [decode_tensor(item) for item in items] for part, items in reply.items()}
