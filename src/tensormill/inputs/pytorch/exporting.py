"""This module turns a module or a `.pt2` file into ONNX, and runs it to learn what to expect."""

import dataclasses
import gc
import inspect
import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensormill.errors import InputError, UnsupportedError
from tensormill.inputs.pytorch import open_axes
from tensormill.inputs.pytorch.arrays import to_array
from tensormill.inputs.pytorch.translations import TRANSLATIONS
from tensormill.inputs.shapes import CONDITIONS_KEY, Ranges
from tensormill.tensors import Tensors, format_ranges, format_shape, quoted
from tensormill.v1.bundle_pb2 import Language

_OPSET = 20
_CODE = type, ModuleType, FunctionType, torch.nn.Module
_EXAMPLE = "give example_inputs: a tensor, a tuple of arguments, or a dict of them by name"
_DYNAMIC = "use the shapes that it was exported for, or export it with those axes dynamic"


@dataclass(frozen=True)
class Exported:
    path: Path
    # For each signature: inputs, and what PyTorch gives for them.
    inputs: list[Tensors]
    outputs: list[Tensors]
    # For each input that has them, with those that follow another's.
    shapes: dict[str, list[Ranges]]
    # For a repository's decoder.
    language: Language | None = None


def _name(path: Sequence[Any]) -> str:
    """Return a name for a path in a tree, such as `past.0.key`."""
    return ".".join(str(key).strip("[].'\"") for key in path)


def _flattened(tree: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """Return the leaves with their paths, and the layout.

    PyTorch opens a dataclass once it is told to.
    """
    found, layout = pytree.tree_flatten_with_path(tree)
    closed = {type(x) for _, x in found if dataclasses.is_dataclass(type(x))}
    for kind in closed:
        pytree.register_dataclass(kind)
    return _flattened(tree) if closed else (found, layout)


def _holds_tensor(root: object) -> bool:
    seen, waiting = set(), [root]
    while waiting:
        if isinstance(x := waiting.pop(), torch.Tensor):
            return True
        if id(x) not in seen and not isinstance(x, _CODE):
            seen.add(id(x))
            waiting += gc.get_referents(x)
    return False


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """This wrapper gives a module a plain list of tensors on each side.

    Any other argument is a constant.
    """

    def __init__(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        super().__init__()
        self.module, self._count = module, len(args)
        try:
            parameters = inspect.signature(module.forward).parameters.values()
        except (TypeError, ValueError):
            parameters = {}.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        names += [f"input_{index}" for index in range(len(names), len(args))]
        found, self._layout = _flattened(dict(zip(names, args)) | kwargs)
        for path, x in found:
            if not isinstance(x, torch.Tensor) and _holds_tensor(x):
                raise UnsupportedError(
                    f"the argument {_name(path)!r} is a {type(x).__name__} that holds tensors",
                    "pass them in a tuple, a list, a dict or a dataclass",
                )
        self._leaves = [None if isinstance(x, torch.Tensor) else x for _, x in found]
        self._places = [i for i, (_, x) in enumerate(found) if isinstance(x, torch.Tensor)]
        self.examples = {_name(found[i][0]): found[i][1].detach() for i in self._places}

    def named_outputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        leaves = list(self._leaves)
        for place, tensor in zip(self._places, tensors):
            leaves[place] = tensor
        given = list(pytree.tree_unflatten(leaves, self._layout).items())
        result = self.module(*(x for _, x in given[: self._count]), **dict(given[self._count :]))
        outputs = {}
        for path, x in _flattened(result)[0]:
            name = _name(path)
            if not name or name[0].isdigit() or name in self.examples:
                name = f"output_{name}".removesuffix("_")
            if isinstance(x, torch.Tensor):
                outputs[name] = x
            elif x is not None:
                raise UnsupportedError(
                    f"the module's {name!r} is a {type(x).__name__}",
                    "return only tensors: wrap the module, or give a Hugging Face model"
                    " use_cache=False among the example_inputs",
                )
        return outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # An input that is returned as it is would lose its name to the output's.
        return tuple(x.clone() for x in self.named_outputs(tensors).values())


def export(
    model: Any, example: Any, shapes: Mapping[str, Sequence[Ranges]], folder: Path
) -> Exported:
    """Export a module, an `ExportedProgram`, or the path of one, to ONNX."""
    with _quietly():
        model = _loaded(model) if isinstance(model, Path) else model
        module, args, kwargs = _module_and_arguments(model, example)
        with _in_eval_mode(module), _without_fast_path(), torch.no_grad():
            flat = _Flat(module, args, kwargs)
            flat.training = False
            every = _following(flat.examples, shapes)
            if isinstance(model, torch.export.ExportedProgram):
                every = open_axes.declared(model, flat.examples) | every
            # A trace follows the example's branches, so each shape is checked on its own.
            inputs = [
                {name: _resized(x, every.get(name), n) for name, x in flat.examples.items()}
                for n in range(max(map(len, every.values()), default=1))
            ]
            with _in_full_precision():
                outputs = [_run(flat, feed) for feed in inputs]
            if every:  # PyTorch takes a size of 1 to be fixed
                larger = {name: _resized(x, every.get(name), 0, 2) for name, x in inputs[0].items()}
                flat.examples = min([flat.examples, *inputs, larger], key=_sizes_of_one)
            _write(flat, list(outputs[0]), every, path := folder / "model.onnx")
    given, results = (
        [{name: to_array(x) for name, x in tensors.items()} for tensors in side]
        for side in (inputs, outputs)
    )
    return Exported(path, given, results, every)


def _sizes_of_one(tensors: Mapping[str, torch.Tensor]) -> int:
    return sum(x.shape.count(1) for x in tensors.values())


def _resized(
    x: torch.Tensor, shapes: Sequence[Ranges] | None, signature: int, least: int = 0
) -> torch.Tensor:
    """Return an example at the nearest shape that a signature takes."""
    if not shapes:
        return x
    spans = shapes[signature % len(shapes)]
    shape = tuple(min(max(n, least, span[0]), span[-1]) for n, span in zip(x.shape, spans))
    if len(spans) != x.ndim or (not x.numel() and shape != tuple(x.shape)):
        raise InputError(
            f"the shape {format_ranges(spans)} does not fit an example of {format_shape(x.shape)}",
            "give an example that has the same rank, and is not empty",
        )
    return open_axes.at_shape(x, shape)


def _loaded(path: Path) -> Any:
    try:
        return torch.export.load(path)
    except Exception as error:  # its errors share no base class
        raise InputError(
            f"{str(path)!r} cannot be read as an exported program: {cause_of(error)}",
            "write it with torch.export.save, in the PyTorch release that is installed here",
        ) from error


def _module_and_arguments(model: Any, example: Any) -> tuple[Any, Sequence[Any], dict[str, Any]]:
    if isinstance(model, torch.export.ExportedProgram):
        if example is None and model.example_inputs:
            return model.module(), *model.example_inputs
        model = model.module()
    if isinstance(model, torch.jit.ScriptModule):
        raise UnsupportedError(
            "the model is TorchScript",
            "give the module that it was made from, or compile the file that"
            " torch.onnx.export(dynamo=False) writes",
        )
    if example is None:
        raise InputError("a PyTorch model needs inputs to be traced with", _EXAMPLE)
    model = getattr(model, "_orig_mod", model)  # from torch.compile
    example = pytree.tree_map(
        lambda x: torch.as_tensor(x) if hasattr(x, "__array__") else x,
        dict(example) if isinstance(example, Mapping) else example,
    )
    if isinstance(example, dict):
        return model, (), example
    return model, example if isinstance(example, tuple | list) else (example,), {}


@contextmanager
def _in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    """Put the module in eval mode for the block.

    A traced graph has its mode built in, and refuses to change it.
    """
    modes = {part: part.training for part in module.modules()}
    try:
        if not isinstance(module, torch.fx.GraphModule):
            module.eval()
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


@contextmanager
def _without_fast_path() -> Iterator[None]:
    """Turn off PyTorch's fast path for attention.

    It gives zeros at a transformer's padded positions, and is never what gets exported.
    """
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@contextmanager
def _in_full_precision() -> Iterator[None]:
    """Keep PyTorch from computing float32 in TF32 or bfloat16, as it does on a GPU by default."""
    cuda, cudnn, onednn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    settings = [cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn]
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        yield
    finally:
        for setting, precision in zip(settings, before):
            setting.fp32_precision = precision


@contextmanager
def _quietly() -> Iterator[None]:
    log = logging.getLogger("torch")
    loggers = [log, log.getChild("onnx"), log.getChild("export")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)


def _run(flat: _Flat, given: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Run the module.

    A bundle keeps nothing between runs, so a module that does is refused, and put back.
    """
    inputs = {name: x.clone() for name, x in given.items()}
    state = {name: (x, x.clone()) for name, x in flat.module.named_buffers()}
    try:
        outputs = flat.named_outputs(list(inputs.values()))
    except UnsupportedError:
        raise
    except Exception as error:
        raise InputError(
            f"the module fails on its example inputs: {cause_of(error)}",
            _DYNAMIC if isinstance(flat.module, torch.fx.GraphModule) else _EXAMPLE,
        ) from error
    now = dict(flat.module.named_buffers())
    changed = [
        name
        for name, (_, before) in state.items()
        if to_array(now.get(name, before)).tobytes() != to_array(before).tobytes()
    ]
    for name in changed:
        owner, _, key = name.rpartition(".")
        setattr(flat.module.get_submodule(owner), key, state[name][0].copy_(state[name][1]))
    if changed:
        raise UnsupportedError(
            f"the module changes its {quoted(changed[:3])} as it runs",
            "export it in eval mode, and pass any state in and out as tensors",
        )
    if not outputs:
        raise InputError("the module returns no tensor", "have its forward return its results")
    return outputs


def _following(
    examples: Mapping[str, torch.Tensor], shapes: Mapping[str, Sequence[Ranges]]
) -> dict[str, list[Ranges]]:
    """Return each input's shapes.

    An input that is given no shapes takes those of one whose example is shaped like its own.
    """
    if unknown := sorted(shapes.keys() - examples.keys()):
        raise InputError(
            f"the module has no input {quoted(unknown)}", f"its inputs are {quoted(examples)}"
        )
    alike = {tuple(examples[name].shape): list(listed) for name, listed in shapes.items()}
    found = {name: alike[tuple(x.shape)] for name, x in examples.items() if tuple(x.shape) in alike}
    return found | {name: list(listed) for name, listed in shapes.items()}


def _write(flat: _Flat, outputs: list[str], shapes: Mapping[str, list[Ranges]], path: Path) -> None:
    def dynamic_axes(name: str, x: torch.Tensor) -> dict[int, Any]:
        pairs = (enumerate(zip(shape, x.shape)) for shape in shapes.get(name, ()))
        differing = (i for pair in pairs for i, (span, n) in pair if span != range(n, n + 1))
        return {axis: open_axes.axis_name(name, axis) for axis in differing}

    dynamic = tuple(dynamic_axes(*item) for item in flat.examples.items())
    try:
        program = torch.onnx.export(
            flat,
            tuple(x.clone() for x in flat.examples.values()),
            input_names=list(flat.examples),
            output_names=outputs,
            dynamic_shapes=(dynamic,) if any(dynamic) else None,
            opset_version=_OPSET,
            dynamo=True,
            optimize=False,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    except Exception as error:
        raise UnsupportedError(
            f"PyTorch cannot export the module: {cause_of(error)}",
            "change that part of it until torch.onnx.export(dynamo=True) takes it",
        ) from error
    if needed := open_axes.conditions(program.exported_program, flat, flat.examples, shapes):
        program.model.metadata_props[CONDITIONS_KEY] = json.dumps(needed)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold paths and lines of the user's code
    program.save(path, external_data=True)


def cause_of(error: BaseException) -> str:
    """Return the cause of an error, which the exporter wraps in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    first, _, rest = str(error).strip().partition("\n")
    reason = " ".join(f"{first} {rest}".split()) if first.rstrip().endswith(":") else first
    return f"{type(error).__name__}: {reason[:400]}"
