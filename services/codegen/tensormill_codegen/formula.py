"""Fused elementwise ops, which every kernel that computes a tensor applies before it stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensormill.tensors import Array, DType, Ints
from tensormill_codegen.views import View, merge_axes


class Term(NamedTuple):
    """An elementwise `top` op on earlier terms, or one of these:

    - `anchor`: what the kernel itself has computed;
    - `number`: a constant, with its bytes as the setting;
    - `load`: the setting is a view's number;
    - `gather`: an element of the view, moved by the operand times a stride.
    """

    op: str
    dtype: DType
    operands: Ints = ()
    setting: Ints = ()


def number(value: Array) -> Term:
    return Term("number", value.dtype, setting=tuple(value.tobytes()))


@dataclass(frozen=True)
class Formula:
    """The last term is the result. All views have the shape of the loop nest."""

    terms: tuple[Term, ...]
    views: tuple[View, ...]


@dataclass(frozen=True)
class Epilogue:
    """A kernel's results go through this formula, into a view of the same shape."""

    formula: Formula
    out: View

    @classmethod
    def plain(cls, out: View) -> "Epilogue":
        return cls(Formula((Term("anchor", out.dtype),), ()), out)

    @classmethod
    def copying(cls, source: View, out: View) -> "Epilogue":
        """It converts, if the types differ."""
        terms = [Term("load", source.dtype, setting=(0,))]
        terms += [Term("cast", out.dtype, (0,))] * (source.dtype != out.dtype)
        return cls(Formula(tuple(terms), (source,)), out)

    @classmethod
    def filling(cls, value: Array, out: View) -> "Epilogue":
        return cls(Formula((number(value),), ()), out)

    @property
    def views(self) -> tuple[View, ...]:
        return (*self.formula.views, self.out)

    def with_views(self, views: Sequence[View]) -> "Epilogue":
        return Epilogue(Formula(self.formula.terms, tuple(views[:-1])), views[-1])

    def map(self, change: Callable[[View], View]) -> "Epilogue":
        return self.with_views([change(view) for view in self.views])

    def merged(self) -> "Epilogue":
        """Return it with few axes, but at least one, in the result's memory order."""
        views = merge_axes([view.axes(self.out.order) for view in self.views])
        return self.with_views([view.broadcast(view.shape or (1,)) for view in views])
