"""Writes the files of foreign_files_test.cpp into the working directory."""

import io
from collections import deque, namedtuple
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

Pair = namedtuple("Pair", "first second")


class Subclass(torch.Tensor):
    pass


def write_pickles() -> None:
    values = torch.tensor([1.0, 2.0])
    pairs = torch.tensor([1 + 2j, 3 + 4j])
    forms = {
        "pair": Pair(values, values + 2),
        "queue": deque([values]),
        "subclass": values.as_subclass(Subclass),
        "uint16": torch.tensor([1, 2, 65535], dtype=torch.uint16)[1:],
        "float8": values.to(torch.float8_e4m3fn),
        "negated": torch._neg_view(values),
        "conjugated": pairs[1:].conj(),
        "epoch": 3,
        "options": {"rate": 0.1, "shuffle": True, "name": "text", "device": torch.device("cpu", 0)},
        "accuracy": np.float32(-0.75),
    }
    torch.save(forms, "forms.pt")
    torch.save(forms, "forms_legacy.pt", _use_new_zipfile_serialization=False)
    linear = torch.nn.Linear(2, 1).eval()
    linear.load_state_dict({"weight": values[None], "bias": torch.tensor([3.0])})
    torch.save(linear, "module.pt")
    frozen = torch.jit.freeze(torch.jit.trace(linear, values)).save_to_buffer()
    with ZipFile(io.BytesIO(frozen)) as source, ZipFile("frozen.pt", "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):  # Those hold local source paths.
                target.writestr(name, source.read(name))
    torch.serialization.set_crc32_options(False)
    torch.save(linear.state_dict(), "no_checksums.pt")


def write_layouts() -> None:
    matrix = torch.tensor([[0.0, 1, 0, 0, 2, 0], [0, 0, 0, 0, 0, 0], [3, 0, 0, 4, 0, -5], [0] * 6])
    batch = torch.stack([matrix, matrix.flip(0)])
    sparse = {
        "coo": matrix.to_sparse(),
        "duplicates": torch.sparse_coo_tensor([[2, 0, 2]], [1, 2, 3], [4]),
        "empty": torch.zeros(2, 3).to_sparse_csr(),
        "rows": matrix.to_sparse(1),
        "volume": batch.to_sparse(),
        "csr": matrix.to_sparse_csr(),
        "csc": matrix.to_sparse_csc(),
        "bsr": matrix.to_sparse_bsr((2, 3)),
        "bsc": matrix.to_sparse_bsc((2, 3)),
        "batched": batch.to_sparse_csr(),
        "mask": (matrix > 0).to_sparse(),
    }
    scales = torch.linspace(0.1, 0.4, 4)
    quantized = {
        "qint8": torch.quantize_per_tensor(matrix, 0.3, -2, torch.qint8),
        "quint8": torch.quantize_per_tensor(matrix, 0.3, 100, torch.quint8),
        "qint32": torch.quantize_per_tensor(matrix, 0.3, 7, torch.qint32),
        "quint4": torch.quantize_per_tensor(matrix, 0.7, 8, torch.quint4x2),
        "channels": torch.quantize_per_channel(batch, scales, torch.arange(4), 1, torch.qint8),
    }
    arrays = {"array": matrix.numpy(), "column_major": np.asfortranarray(matrix.numpy())}
    expected = (
        {name: tensor.to_dense() for name, tensor in sparse.items()}
        | {name: tensor.dequantize() for name, tensor in quantized.items()}
        | {name: matrix for name in arrays}
    )
    stored = sparse | quantized | arrays | {"meta": torch.empty(2, device="meta")}
    torch.save({"stored": stored, "expected": expected}, "layouts.pt")


def write_float8() -> None:
    tensors = {}
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"):
        values = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
        tensors |= {f"stored.{name}": values, f"expected.{name}": values.float()}
    save_file(tensors, "float8.safetensors")


def write_arrays() -> None:
    np.savez_compressed(
        "mixed.npz",
        names=np.array(["cat", "dog"]),
        objects=np.array([{}, None]),
        records=np.zeros(1, dtype=[("a", "f4")]),
        dates=np.array(["2020"], dtype="datetime64[Y]"),
        values=np.array([1, 2]),
        pairs=np.asfortranarray(np.array([[1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j]], dtype=">c8")),
    )


def write_jpeg_files() -> None:
    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (17, 9, 3), dtype=np.uint8))
    pixels = {}
    for mode in ("RGB", "L", "CMYK"):
        image.convert(mode).save(f"{mode}.jpg", progressive=mode == "L")
        pixels[mode] = np.asarray(Image.open(f"{mode}.jpg").convert("RGB")).transpose(2, 0, 1)
    np.savez("jpeg_pixels.npz", **pixels)


if __name__ == "__main__":
    write_pickles()
    write_layouts()
    write_float8()
    write_arrays()
    write_jpeg_files()
