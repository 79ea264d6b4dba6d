"""Rote's intentional differences from PyTorch, and their reasons."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    ops: str
    symptom: str
    reason: str


# The patterns match the end of an op's name, and any part of the report on a sample.
DIFFERENCES = (
    Difference(
        "",
        r"^accepted.*(input=2,|args=\(2\))",
        "Every binary op accepts a scalar on either side.",
    ),
    Difference(
        "sort|topk|kthvalue",
        r"^values \d: \d+, not \d+ \(an index among equal elements\)",
        "The sort is stable, while PyTorch leaves the order of equal elements unspecified.",
    ),
    Difference(
        r"conv(_transpose)?\dd|(max|avg)_pool\dd",
        "has no kernel for int64|expected a floating-point tensor",
        "Convolution and pooling need floating point, as on PyTorch's GPUs.",
    ),
    Difference(
        "arange|full_like",
        "does not fit in uint8",
        "A scalar that overflows the dtype is an error, and does not wrap around.",
    ),
    Difference(
        "arange|linspace",
        r"^values 0: -?\d+, .*input=-?\d+\.\d|^values 0: -?\d+, .*args=\([^)]*\.\d",
        "For an integer dtype each value is truncated, not the start and the step.",
    ),
    Difference(
        r"div\.trunc_rounding|interpolate\.bi(linear|cubic)|hardsigmoid",
        r"^values.*(float16|uint8)|^gradients.*float64",
        "PyTorch rounds early: a quotient to 16 bits, weights to fixed point, or 1/6 to float32.",
    ),
    Difference(
        "einsum|sum_to_size",
        r"^values 0: torch\.(u?int|bool).*, not torch\.int64",
        "Integers keep their dtype whether or not PyTorch happens to call sum.",
    ),
    Difference(
        r"pool3d|interpolate\.area|ldexp|rms_norm",
        r"^values \d: not contiguous.*contiguous=False",
        "The result keeps its operands' order in memory, as in 2-D pooling and in arithmetic.",
    ),
    Difference("any|all", r"not torch\.uint8", "The result is bool for uint8 too."),
    Difference("square", "not defined for bool", "Like neg and abs, it rejects bool."),
    Difference("_norm", "'eps' must be at least 0", "A negative eps is an error."),
    Difference(
        "group_norm", "^accepted.*greater than 0", "An empty input returns an empty result."
    ),
    Difference(
        "gather|batch_norm",
        r"index is uint8\[0\]|input is \w+\[0\]",
        "An empty operand must have a valid dtype and rank too.",
    ),
    Difference(
        "scatter|embedding",
        "'(reduce|max_norm)'",
        "Unsupported: scatter's deprecated reduce, and max_norm, which changes the weight.",
    ),
    Difference(
        "embedding_bag",
        "'max'|'(max_norm|padding_idx|scale_grad_by_freq)'",
        "Unsupported in embedding_bag: mode max, max_norm, padding_idx and scale_grad_by_freq.",
    ),
)


def find_reason(op: str, report: str) -> str | None:
    for difference in DIFFERENCES:
        symptom = re.search(difference.symptom, report, re.DOTALL)
        if symptom and re.search(f"({difference.ops})$", op):
            return difference.reason
    return None
