"""PyTorch's side of models.py: the examples' work, with their options and their output."""

import argparse
import os
import subprocess
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

MODELS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rote" / "models"
PROMPT = "The best way to learn is"


def gpt2(directory: Path = MODELS / "openai-community/gpt2") -> tuple[Any, Any]:
    import tokenizers
    import transformers

    warnings.simplefilter("ignore", FutureWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained(directory).eval()  # Without dropout.
    for block in model.transformer.h:
        block.mlp.act = nn.GELU("tanh")  # One kernel, where the default takes eight.
    return model, tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))


def block(inputs: int, width: int) -> Any:
    def forward(x: torch.Tensor) -> torch.Tensor:
        y = module.bn2(module.conv2(module.bn1(module.conv1(x)).relu_()))
        return y.add_(module.downsample(x)).relu_()

    stride = width // inputs
    module = nn.Module()
    module.conv1, module.bn1 = (
        nn.Conv2d(inputs, width, 3, stride, 1, bias=False),
        nn.BatchNorm2d(width),
    )
    module.conv2, module.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
    module.downsample = nn.Sequential()
    if stride > 1:
        module.downsample.extend(
            [nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width)]
        )
    module.forward = forward
    return module


def resnet(path: Path = MODELS / "timm/resnet18.a1_in1k/model.safetensors") -> Any:
    """Uses timm's parameter names, and pools before the first ReLU, as the example does."""
    weights = load_file(path)
    parts = OrderedDict(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64))
    parts.update(maxpool=nn.MaxPool2d(3, 2, 1), act1=nn.ReLU(inplace=True))
    for i, width in enumerate((64, 128, 256, 512), 1):
        parts[f"layer{i}"] = nn.Sequential(block(max(64, width // 2), width), block(width, width))
    parts.update(pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten())
    parts.update(fc=nn.Linear(512, len(weights["fc.bias"])))
    model = nn.Sequential(parts)
    model.load_state_dict(weights)
    return model


def train(optimizer: Any, steps: int, compute_loss: Callable[[int], torch.Tensor]) -> None:
    for step in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = compute_loss(step)
        loss.backward()
        optimizer.step()
        print(f"step {step + 1} loss {loss.item()} in {1e3 * (time.perf_counter() - start)} ms")


def fine_tune_gpt2(args: argparse.Namespace) -> None:
    model, tokenizer = gpt2()
    text = torch.tensor(tokenizer.encode(args.text.read_text()).ids)

    def compute_loss(step: int) -> torch.Tensor:
        run = text[torch.arange(step * 256, step * 256 + 257) % len(text)]
        with torch.autocast("cpu", enabled=args.bfloat16):
            logits = model(run[:-1].view(4, 64), use_cache=False).logits
            return cross_entropy(logits.flatten(0, 1), run[1:])

    train(torch.optim.AdamW(model.parameters(), 5e-5, fused=True), args.steps, compute_loss)


def generate(count: int) -> None:
    model, tokenizer = gpt2()
    tokens = tokenizer.encode(PROMPT).ids
    start, new, past = time.perf_counter(), torch.tensor([tokens]), None
    with torch.inference_mode():
        for _ in range(count):
            output = model(new, past_key_values=past, logits_to_keep=1)
            new, past = output.logits.argmax(2), output.past_key_values
            tokens.append(new.item())
    milliseconds = 1e3 * (time.perf_counter() - start)
    print(f"{tokenizer.decode(tokens, False)}\n{count} tokens in {milliseconds} ms")


def fine_tune_resnet(epochs: int) -> None:
    model = resnet()
    model.fc = nn.Linear(512, 2)
    model.to(memory_format=torch.channels_last)
    pixels, labels = torch.randn(16, 3, 224, 224), torch.arange(16) % 2
    sgd = torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)
    train(sgd, 2 * epochs, lambda _: cross_entropy(model(pixels), labels))


def check(examples: Path) -> None:
    """Compares logits, with the published weights and with what Rote saved after fine-tuning."""

    def run(name: str, *options: str) -> None:
        subprocess.run([examples / name, *options], check=True, stdout=subprocess.DEVNULL)

    def compare(what: str, expected: torch.Tensor) -> None:
        error = (load_file("logits.safetensors")["logits"] - expected).abs().max()
        print(f"{what}: logits up to {expected.abs().max():.1f} differ by {error:.1e}", flush=True)
        assert error < 1e-4 * expected.abs().max()

    torch.set_grad_enabled(False)
    logits = "--logits=logits.safetensors"
    for what, options, directory in (
        ("GPT-2", [], []),
        ("GPT-2, fine-tuned", ["--text", __file__, "--steps=2", "--save=tuned"], [Path("tuned")]),
    ):
        run("gpt2", logits, "--tokens=0", *options)
        model, tokenizer = gpt2(*directory)
        compare(what, model(torch.tensor([tokenizer.encode(PROMPT).ids])).logits)

    torch.manual_seed(1)
    for i in range(32):
        Path(f"pictures/{i % 2}").mkdir(parents=True, exist_ok=True)
        blobs = interpolate(torch.rand(1, 3, 4 + i % 2 * 20, 9), 224, mode="bilinear")
        Image.fromarray((255 * blobs[0]).byte().permute(1, 2, 0).numpy()).save(
            f"pictures/{i % 2}/{i}.jpg"
        )
    picture = "pictures/0/0.jpg"
    normalized = (np.array(Image.open(picture)) / 255 - [0.485, 0.456, 0.406]) / [
        0.229,
        0.224,
        0.225,
    ]
    pixels = torch.tensor(normalized).float().permute(2, 0, 1)
    run("resnet", picture, logits)
    compare("ResNet-18", resnet().eval()(pixels[None])[0])
    run("resnet", "pictures", "--fine-tune", "--epochs=1", "--save=tuned.safetensors")
    run("resnet", picture, logits, "--model=tuned.safetensors")
    compare("ResNet-18, fine-tuned", resnet(Path("tuned.safetensors")).eval()(pixels[None])[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["check", "gpt2", "resnet"])
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--text", type=Path)
    for name in "--steps", "--tokens", "--temperature", "--epochs":
        parser.add_argument(name, type=int)
    for name in "--bfloat16", "--fine-tune":
        parser.add_argument(name, action="store_true")
    args = parser.parse_args()
    if args.job == "check":
        check(args.directory)
    elif args.job == "resnet":
        fine_tune_resnet(args.epochs)
    elif args.text:
        fine_tune_gpt2(args)
    else:
        generate(args.tokens)


if __name__ == "__main__":
    main()
