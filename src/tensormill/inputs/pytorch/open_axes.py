"""This module finds the sizes for which an exported program is the module that it came from."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NoReturn

import torch
from torch.utils._sympy.printers import PythonPrinter

from tensormill.errors import UnsupportedError
from tensormill.inputs.shapes import Ranges, SizeCondition
from tensormill.tensors import LONGEST_AXIS, Ints, format_ranges, format_shapes

# An open axis is tried at so many of its least sizes.
_TRIED_SIZES = 70
# The module runs at so many of those that fail a guard, and at none above that size.
_TRIED_FAILURES, _LARGEST_TRIED = 3, 1 << 16


def axis_name(name: str, axis: int) -> str:
    return re.sub(r"\W|^(?=\d)", "_", f"{name}_{axis}")


def at_shape(x: torch.Tensor, shape: Ints) -> torch.Tensor:
    """Cut down or repeat an example, which keeps its values valid."""
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            x = x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])
    return x


def _traced_sizes(program: Any) -> list[Sequence[Any]]:
    given = (n for n in program.graph.nodes if n.name in program.graph_signature.user_inputs)
    return [x.shape for node in given if isinstance(x := node.meta.get("val"), torch.Tensor)]


def _allowed(program: Any, size: Any) -> range:
    if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
        return range(int(size), int(size) + 1)
    limits = program.range_constraints.get(size.node.expr)
    low, high = (limits.lower, min(limits.upper, LONGEST_AXIS)) if limits else (0, LONGEST_AXIS)
    # PyTorch gives 2 as the least of a size that it knows nothing about.
    return range(int(low) if low > 2 else 0, int(high) + 1)


def declared(program: Any, examples: Mapping[str, torch.Tensor]) -> dict[str, list[Ranges]]:
    """Return the ranges of the inputs that a program was exported with dynamic axes for."""
    spans = (tuple(_allowed(program, n) for n in shape) for shape in _traced_sizes(program))
    return {name: [own] for name, own in zip(examples, spans) if any(len(x) > 1 for x in own)}


def conditions(
    program: Any,
    module: torch.nn.Module,
    examples: Mapping[str, torch.Tensor],
    shapes: Mapping[str, list[Ranges]],
) -> list[SizeCondition]:
    """Return what the module itself asks of its sizes, which each run must then check.

    Shapes for which it does something other than was traced for its example are refused.
    """
    traced = dict(zip(examples, _traced_sizes(program)))
    symbols: dict[Any, range] = {}
    for name, listed in shapes.items():
        for shape in listed:
            for size, span in zip(traced[name], shape):
                allowed = _allowed(program, size)
                if len(span) > 1 and len(allowed) > 1:
                    symbols |= {size.node.expr: span} if size.node.expr.is_symbol else {}
                elif span[0] not in allowed or span[-1] not in allowed:
                    _refuse(f"{name}={format_ranges(shape)}")
    if not symbols:
        return []
    places = {
        size.node.expr: (name, axis, size.node)
        for name, shape in traced.items()
        for axis, size in enumerate(shape)
        if isinstance(size, torch.SymInt) and size.node.expr.is_symbol
    }
    usual = {symbol: node.hint for symbol, (*_, node) in places.items()}
    environment = next(iter(places.values()))[2].shape_env

    runnable = cache(lambda: program.module(check_guards=False))

    def inputs(known: Mapping[Any, int]) -> list[torch.Tensor]:
        def size(n: Any) -> int:
            return int(n.node.expr.subs(known)) if isinstance(n, torch.SymInt) else n

        return [at_shape(x, (*map(size, traced[name]),)) for name, x in examples.items()]

    @cache
    def is_taken(symbol: Any, size: int) -> bool:
        """Tell whether the module takes a size. If it does, the export must do the same there.

        The export may fail instead where axes that go together, as a mask's do, would differ.
        """
        twins = [x for x in symbols if (usual[x], symbols[x]) == (usual[symbol], symbols[symbol])]
        together = len(twins) == 1 or agree(dict.fromkeys(twins, size), False)
        return agree({symbol: size}, len(twins) > 1 and together)

    def agree(sizes: dict[Any, int], may_fail: bool) -> bool:
        if max(sizes.values()) > _LARGEST_TRIED:
            return False
        given = inputs(usual | sizes)
        try:
            with torch.random.fork_rng([]):
                expected = module(*(x.clone() for x in given))
        except Exception:  # whatever it raises, there is no right result for that size
            return False
        if not (verdict := _gives(runnable(), given, expected)) and not (
            verdict is None and may_fail
        ):
            _refuse(format_shapes((name, x.shape) for name, x in zip(examples, given)))
        return bool(verdict)

    for symbol in (symbol for symbol, span in symbols.items() if 1 in span):
        is_taken(symbol, 1)  # for which PyTorch keeps no guard
    needed = []
    for guard in _guards(environment, symbols):
        # A guard may only be about strides, so running both has the last word.
        failing = [
            (x, n)
            for x in guard.free_symbols & symbols.keys()
            for n in _failing(guard, x, symbols[x], usual)
        ]
        taken = [pair for pair in failing if is_taken(*pair)]
        if failing and not taken and guard.free_symbols <= places.keys():
            names = {x: axis_name(*places[x][:2]) for x in sorted(guard.free_symbols, key=str)}
            named = guard.xreplace({x: type(x)(name, integer=True) for x, name in names.items()})
            axes = {name: places[x][:2] for x, name in names.items()}
            needed.append(SizeCondition(PythonPrinter().doprint(named), axes))
    return needed


def _guards(environment: Any, symbols: Iterable[Any]) -> list[Any]:
    """Return all that the trace assumed of the sizes."""
    deferred = itertools.chain(*environment.deferred_runtime_asserts.values())
    found = [guard.expr for guard in (*environment.guards, *deferred)]
    for symbol in symbols:
        limits = environment.var_to_range[symbol]
        found += [symbol >= limits.lower] * bool(limits.lower > 2)
        found += [symbol <= limits.upper] * bool(limits.upper < LONGEST_AXIS)
    return [*dict.fromkeys(guard.xreplace(environment.replacements) for guard in found)]


def _failing(guard: Any, symbol: Any, span: range, usual: Mapping[Any, int]) -> list[int]:
    """Return the first few sizes that fail a guard."""
    named = (int(n) + step for n in guard.atoms() if n.is_Integer for step in (-1, 0, 1))
    tried = dict.fromkeys((*span[:_TRIED_SIZES], *named, *usual.values()))
    verdicts = ((n, guard.subs({**usual, symbol: n})) for n in tried if n and n in span)
    failing = (n for n, verdict in verdicts if not (verdict.free_symbols or verdict))
    return [*itertools.islice(failing, _TRIED_FAILURES)]


def _gives(program: Any, given: list[torch.Tensor], expected: object) -> bool | None:
    """Tell whether the program gives that result, or return None if it fails."""
    try:
        with torch.random.fork_rng([]):
            found = program(*given)
    except Exception:  # whatever its operators raise
        return None
    try:
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
    except AssertionError:
        return False
    return True


def _refuse(shapes: str) -> NoReturn:
    raise UnsupportedError(
        f"for {shapes} the module takes another path than for its example, or its export does not"
        " allow that size",
        "compile that shape on its own, with an example of it",
    )
