"""Replays PyTorch's OpInfo samples and error inputs through Rote, and reports what differs."""

import argparse
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from calls import ABSENT, NONDETERMINISTIC, TRANSLATIONS, get_rote_name, translate_sample
from differences import find_reason
from torch.testing._internal.common_methods_invocations import op_db
from wire import DTYPES, Bridge, Call, UnsupportedArgument, collect_tensors

# Relative to an element's magnitude plus the largest magnitude, to allow for cancellation.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 4e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}

Tensors = list[torch.Tensor | None]


def find_mismatch(
    actual: torch.Tensor, expected: torch.Tensor, compares_values: bool
) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if not compares_values or expected.numel() == 0:
        return None
    agrees = actual == expected
    if expected.is_floating_point():
        ours, theirs = actual.double(), expected.double()
        tolerance = TOLERANCES[expected.dtype]
        largest = theirs.nan_to_num(0, 0, 0).abs().max().clamp(1, 1000).item()
        agrees = torch.isclose(ours, theirs, tolerance, tolerance * largest, equal_nan=True)
    if agrees.all():
        return None
    return f"{actual[~agrees][0].item()}, not {expected[~agrees][0].item()}"


def describe_tie(call: Call, ours: Any, theirs: Any) -> str:
    """Returns a note if the two index tensors select equal elements."""
    dim_position = {"sort": 1, "argsort": 1, "topk": 2, "kthvalue": 2}.get(call.name)
    if dim_position is None or (ours.dtype, ours.shape) != (torch.int64, theirs.shape):
        return ""
    x = call.arguments[0]
    dim = [*call.arguments[dim_position:], call.keywords.get("dim", -1)][0]
    gathered = [
        x.gather(dim, i if i.dim() == x.dim() else i.unsqueeze(dim)) for i in (ours, theirs)
    ]
    return " (an index among equal elements)" if gathered[0].equal(gathered[1]) else ""


def sample_weights(outputs: Tensors) -> Tensors:
    return [
        torch.randn(y.shape, dtype=y.dtype) if y is not None and y.requires_grad else None
        for y in outputs
    ]


def compute_gradients(
    outputs: Tensors, weights: Tensors, leaves: list[torch.Tensor], create_graph: bool
) -> Tensors:
    used = [(y, w) for y, w in zip(outputs, weights, strict=True) if w is not None]
    if not used:
        return [None] * len(leaves)
    ys, ws = zip(*used, strict=True)
    return [
        g if g is None else g.to_dense()
        for g in torch.autograd.grad(ys, leaves, ws, create_graph=create_graph, allow_unused=True)
    ]


def compare(bridge: Bridge, call: Call, result: Any, orders: int) -> str | None:
    """Compares the values, and the derivatives up to order `orders`."""
    values: Tensors = list(
        collect_tensors(result) if not isinstance(result, bool) else [torch.tensor(result)]
    )
    is_deterministic = call.name.removesuffix(
        "_"
    ) not in NONDETERMINISTIC and not call.keywords.get("dropout_p")
    leaves = [tensor for tensor in collect_tensors(call) if tensor.requires_grad]
    expected = {"values": values}
    weights: list[Tensors] = []
    for order, part in enumerate(
        ("gradients", "second derivatives")[: orders if leaves and is_deterministic else 0], 1
    ):
        outputs = list(expected.values())[-1]
        sampled = sample_weights(outputs)
        try:
            expected[part] = compute_gradients(outputs, sampled, leaves, order < orders)
        except RuntimeError:
            break
        weights.append(sampled)
    reply = bridge.call(call, weights)
    if "values" not in reply:
        return "{}: {}".format(*reply.popitem())
    if "adaptive_max" in call.name:
        reply["values"] = reply["values"][: len(values)]
    for part, tensors in expected.items():
        if len(reply[part]) != len(tensors):
            return f"{part}: {len(reply[part])} results, not {len(tensors)}"
        for i, (ours, theirs) in enumerate(zip(reply[part], tensors, strict=True)):
            ours, theirs = (torch.zeros_like(leaves[i]) if t is None else t for t in (ours, theirs))
            if problem := find_mismatch(ours, theirs.detach(), is_deterministic):
                note = describe_tie(call, ours, theirs) if part == "values" else ""
                return f"{part} {i}: {problem}{note}"
            # Programs call `view` on what PyTorch leaves contiguous.
            if part == "values" and theirs.is_contiguous() and not ours.was_contiguous:
                return f"{part} {i}: not contiguous"
    return None


def reorder_sample(sample: Any, fastest: int) -> Any:
    """Returns the sample with axis `fastest` of each tensor contiguous, instead of the last."""

    def reorder(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dim() < 2 or not value.is_contiguous():
            return value
        moved = value.detach().movedim(fastest, -1).contiguous().movedim(-1, fastest)
        return moved.detach().requires_grad_(value.requires_grad)

    return sample.transform(reorder)


def generate_samples(op: Any, dtype: torch.dtype, requires_grad: bool) -> Iterator[Any]:
    """Yields the op's samples, and in float32 also transposed and channels-last variants."""
    for sample in op.sample_inputs("cpu", dtype, requires_grad=requires_grad):
        yield sample
        rank = sample.input.dim() if isinstance(sample.input, torch.Tensor) else 2
        if dtype == torch.float32 and rank >= 2:
            yield reorder_sample(sample, -2)
        if dtype == torch.float32 and rank >= 4:
            yield reorder_sample(sample, 1)


def check_samples(bridge: Bridge, op: Any, dtype: torch.dtype) -> Iterator[tuple[Any, str | None]]:
    name = get_rote_name(op.name)
    orders = {torch.float64: 2, torch.float32: 1}.get(dtype, 0) if op.supports_autograd else 0
    for sample in generate_samples(op, dtype, orders > 0):
        call = translate_sample(name, sample)
        # PyTorch may change its arguments, as batch norm does.
        before = [(tensor, tensor.detach().clone()) for tensor in collect_tensors(call)]
        try:
            result = op(sample.input, *sample.args, **sample.kwargs)
        except (RuntimeError, NotImplementedError):
            continue
        for tensor, values in before:
            if not tensor.requires_grad and tensor._version > 0 and not tensor.equal(values):
                tensor.data.copy_(values)
        try:
            yield sample, compare(bridge, call, result, orders)
            first = sample.input
            if (
                orders == 0
                and op.inplace_variant
                and call.name + "_" in bridge.names
                and call.arguments[0] is first
            ):
                fits = (result.shape, result.dtype) == (
                    first.shape,
                    first.dtype,
                ) and first.is_contiguous()
                if fits:
                    yield sample, compare(bridge, replace(call, name=call.name + "_"), result, 0)
        except UnsupportedArgument as error:
            yield sample, f"unsupported argument: {error}"


def check_errors(bridge: Bridge, op: Any) -> Iterator[tuple[Any, str | None]]:
    for error_input in op.error_inputs("cpu") if op.error_inputs_func else ():
        sample = error_input.sample_input
        try:
            reply = bridge.call(translate_sample(get_rote_name(op.name), sample), [])
        except (UnsupportedArgument, TypeError):
            continue
        yield (
            sample,
            None
            if "error" in reply
            else f"{reply.get('crash', 'accepted')}, where PyTorch says: {error_input.error_regex}",
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bridge", required=True)
    parser.add_argument(
        "ops", nargs="*", help="prefixes of names in op_db; by default all that Rote has"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    bridge = Bridge(options.bridge)
    counts: Counter[str] = Counter()
    explained: dict[str, Counter[str]] = defaultdict(Counter)
    for op in op_db:
        is_covered = (
            get_rote_name(op.name) in bridge.names | TRANSLATIONS.keys()
            and op.full_name not in ABSENT
        )
        if not is_covered or not op.full_name.startswith(tuple(options.ops) or ""):
            continue
        torch.manual_seed(0)
        dtypes = [dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")]
        unexplained = []
        outcomes: Counter[str] = Counter()
        for checks in (
            *(check_samples(bridge, op, dtype) for dtype in dtypes),
            check_errors(bridge, op),
        ):
            for sample, problem in checks:
                report = problem and f"{problem}\n      {sample.summary()}"
                reason = report and find_reason(op.full_name, report)
                outcomes[
                    "passed" if not report else "differ on purpose" if reason else "differ"
                ] += 1
                if reason:
                    explained[reason][op.full_name] += 1
                elif report:
                    unexplained.append(report)
        counts += outcomes
        counts["ops"] += 1
        counts["conforming ops"] += not unexplained and outcomes["passed"] > 0
        if unexplained:
            print(f"{op.full_name}: {len(unexplained)} of {outcomes.total()} samples differ")
            for report in unexplained if options.ops else unexplained[:2]:
                print(f"    {report}", flush=True)
    print("Deliberate differences, with the number of samples:")
    for reason, ops in explained.items():
        print(f"  {reason}\n    {', '.join(f'{name} ({count})' for name, count in ops.items())}")
    print(
        f"PyTorch {torch.__version__}: {counts['conforming ops']} of {counts['ops']} ops have no "
        f"unexplained difference. Samples: {counts['passed']} passed, "
        f"{counts['differ on purpose']} differ on purpose, {counts['differ']} differ otherwise."
    )
    return int(counts["differ"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
