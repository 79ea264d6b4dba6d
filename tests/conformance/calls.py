"""Translates PyTorch calls to Rote calls. Most keep their name and their arguments."""

from collections.abc import Callable
from typing import Any

import torch
from wire import Call, Subscripts

Translation = Callable[..., Call]

# PyTorch functions, without the "nn.functional." prefix, that have another name in Rote.
RENAMED = {
    "true_divide": "div",
    "sgn": "sign",
    "logsigmoid": "log_sigmoid",
    "argwhere": "nonzero",
    "mH": "mT",
    "vdot": "dot",
    "linalg.vector_norm": "norm",
    "linalg.diagonal": "diagonal",
    "dropout2d": "feature_dropout",
    "dropout3d": "feature_dropout",
    "unsafe_chunk": "chunk",
    "unsafe_split": "split",
    "nn.functional.unfold": "im2col",
}
RENAMED_KEYWORDS = {"ord": "p", "training": "train", "unbiased": "correction", "axis": "dim"}
IGNORED_KEYWORDS = {"device", "requires_grad", "inplace", "layout", "stable", "output_size"}

# Variants in op_db that share only their name with a function of Rote's.
ABSENT = {"norm.nuc", "normal.in_place", "linspace.tensor_overload"}

# Their values differ from run to run, so only shapes and dtypes are compared.
NONDETERMINISTIC = {
    *("empty", "empty_like", "new_empty", "randn", "randn_like", "rand_like", "randint"),
    *("randint_like", "normal", "bernoulli", "multinomial", "dropout", "feature_dropout"),
}


def call(name: str, *arguments: Any, **keywords: Any) -> Call:
    return Call(name, arguments, keywords)


def factory(name: str) -> Translation:
    def translate(*arguments: Any, dtype: torch.dtype | None = None, **keywords: Any) -> Call:
        return call(name, *arguments, options=dtype, **keywords)

    return translate


def reflected(name: str) -> Translation:
    return lambda a, b, **keywords: call(name, b, a, **keywords)


def subscript(x: torch.Tensor, indices: Any) -> Call:
    is_single_index = not isinstance(indices, list | tuple) or (
        isinstance(indices, list) and all(isinstance(i, int) for i in indices)
    )
    return call("index", x, Subscripts((indices,) if is_single_index else tuple(indices)))


def max_pool(name: str) -> Translation:
    def translate(*arguments: Any, return_indices: bool = False, **keywords: Any) -> Call:
        return call(name + "_with_indices" * return_indices, *arguments, **keywords)

    return translate


def adaptive_pool(name: str, axes: int) -> Translation:
    def translate(x: Any, sizes: Any, _return_indices: bool = False) -> Call:
        if isinstance(sizes, tuple) and None in sizes:
            sizes = [
                input_size if size is None else size
                for size, input_size in zip(sizes, x.shape[-axes:], strict=True)
            ]
        return call(name, x, sizes)

    return translate


def convolution(name: str) -> Translation:
    def translate(*arguments: Any, **keywords: Any) -> Call:
        defaults = dict(list({"bias": None, "stride": 1}.items())[len(arguments) - 2 :])
        return call(name, *arguments, **(defaults | keywords))

    return translate


def with_integer_indices(name: str) -> Translation:
    """For index arguments that PyTorch also accepts as a tensor."""
    return lambda x, *rest: call(
        name, x, *(item.tolist() if isinstance(item, torch.Tensor) else item for item in rest)
    )


def normal(*arguments: Any, dtype: torch.dtype | None = None, **keywords: Any) -> Call:
    return call("normal", *arguments, **keywords, **({"options": dtype} if dtype else {}))


def batch_norm(
    x: Any,
    mean: Any,
    var: Any,
    weight: Any = None,
    bias: Any = None,
    train: bool = False,
    **keywords: Any,
) -> Call:
    return call("batch_norm", x, weight, bias, mean, var, train, **keywords)


def interpolate(x: Any, size: Any = None, scale_factor: Any = None, **keywords: Any) -> Call:
    non_default = {name: value for name, value in keywords.items() if value not in (None, False)}
    return call("interpolate", x, size, scale_factor, **non_default)


def searchsorted(
    *arguments: Any, side: str | None = None, sorter: Any = None, **keywords: Any
) -> Call:
    if side is not None:
        keywords["right"] = side == "right"
    if sorter is not None:
        arguments = (arguments[0].gather(-1, sorter), *arguments[1:])
    return call("searchsorted", *arguments, **keywords)


def norm(x: Any, p: Any = 2, *arguments: Any, **keywords: Any) -> Call:
    return call("norm", x, 2 if p in ("fro", None) else p, *arguments, **keywords)


def moment(name: str) -> Translation:
    def translate(x: Any, *arguments: Any, correction: Any = None, **keywords: Any) -> Call:
        if arguments and isinstance(arguments[0], bool):
            return call(name, x, None, *arguments)
        return call(
            name,
            x,
            *arguments,
            **keywords,
            **({} if correction is None else {"correction": correction}),
        )

    return translate


TRANSLATIONS: dict[str, Translation] = {
    **{
        name: factory(name)
        for name in (
            "arange",
            "linspace",
            "eye",
            "zeros",
            "ones",
            "full",
            "empty",
            "randn",
            "randint",
        )
    },
    **{
        f"{name}_like": factory(f"{name}_like")
        for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
    },
    **{f"new_{name}": factory(f"new_{name}") for name in ("empty", "zeros", "ones", "full")},
    **{f"__r{name}__": reflected(name) for name in ("add", "sub", "mul", "div", "pow", "matmul")},
    **{f"__r{name}__": reflected(f"bitwise_{name}") for name in ("and", "or", "xor")},
    **{f"max_pool{axes}d": max_pool(f"max_pool{axes}d") for axes in (1, 2, 3)},
    **{name: moment(name) for name in ("var", "std", "var_mean", "std_mean")},
    **{
        f"adaptive_{kind}_pool{axes}d": adaptive_pool(f"adaptive_{kind}_pool{axes}d", axes)
        for kind in ("avg", "max")
        for axes in (1, 2, 3)
    },
    **{f"conv{axes}d": convolution(f"conv{axes}d") for axes in (1, 2, 3)},
    **{name: with_integer_indices(name) for name in ("narrow", "tensor_split")},
    "sum_to_size": lambda x, *sizes: call("sum_to_size", x, sizes if len(sizes) > 1 else sizes[0]),
    "nonzero": lambda x, as_tuple=False: call("where" if as_tuple else "nonzero", x),
    "normal": normal,
    "__rmod__": reflected("remainder"),
    "rsub": reflected("sub"),
    "__getitem__": subscript,
    "index_put": lambda x, indices, *rest, **keywords: call(
        "index_put", x, Subscripts(indices), *rest, **keywords
    ),
    "einsum": lambda tensors, equation: call("einsum", equation, tensors),
    "where": lambda a, condition, b: call("where", condition, a, b),
    "embedding": lambda weight, indices, **keywords: call("embedding", weight, indices, **keywords),
    "broadcast_tensors": lambda *tensors: call("broadcast_tensors", tensors),
    "meshgrid": lambda first, *rest, **keywords: call(
        "meshgrid", [first, *rest] if isinstance(first, torch.Tensor) else first, **keywords
    ),
    "dropout": lambda x, p=0.5, train=True: call("dropout", x, p, train),
    "feature_dropout": lambda x, p=0.5, train=True: call("feature_dropout", x, p, train),
    "batch_norm": batch_norm,
    "interpolate": interpolate,
    "searchsorted": searchsorted,
    "norm": norm,
}


def get_rote_name(name: str) -> str:
    short = name.removeprefix("nn.functional.")
    return RENAMED.get(name, RENAMED.get(short, short))


def translate_sample(name: str, sample: Any) -> Call:
    keywords = {
        RENAMED_KEYWORDS.get(key, key): value
        for key, value in sample.kwargs.items()
        if key not in IGNORED_KEYWORDS
    }
    if name in TRANSLATIONS:
        return TRANSLATIONS[name](sample.input, *sample.args, **keywords)
    return call(name, sample.input, *sample.args, **keywords)
