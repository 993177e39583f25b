"""This module runs the `advise` stage, which finds the layers that cause the outputs' error.

The error is the mean of the samples' own, since that is what the chance of a changed prediction
follows. A layer's own effect is what it does to the outputs when it alone is quantized. Such errors
are nearly independent, so a sample's squared error is shared out among the layers in proportion to
theirs. Often a few samples have most of the error, so samples are drawn in proportion to it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensormill.checks.scoring import ROUNDING, batch_size
from tensormill.ir import work
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import Example
from tensormill.targets.threads import side_by_side
from tensormill.tensors import F64, Array, Tensors, is_float
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.report_pb2 import Advice
from tensormill_quantizer.running import Variants
from tensormill_quantizer.signatures import Signature, promoted, signatures_of

# Each of the three steps gets about this many multiply-accumulates, within its least and most runs.
_MACS = 3e11
_SAMPLES, _DRAWS_FOR_ALL, _DRAWS_FOR_THE_BEST = (8, 48), (2, 4), (4, 16)
_BEST, _ADVISED = 5, 3
# A layer with less of the squared error than this would cut it by under half a percent.
_LEAST_SHARE = 0.01
_NO_LAYER = ""
_BYTES = {"int8": 1, "f16": 2, "bf16": 2, "f32": 4}


def _squares(example: Example, outputs: Tensors) -> Array:
    """Return each output's squared error and squared size. A ruined element is wholly wrong."""
    found, batch = [], batch_size(x.shape for x in example.inputs.values())
    for name, expected in example.outputs.items():
        ours, theirs = (
            (x[: batch - example.filler] if x.shape[:1] == (batch,) else x).astype(F64)
            for x in (outputs[name], expected)
        )
        sizes = np.square(theirs) if is_float(expected.dtype) else np.ones(theirs.shape)
        errors = sizes
        if ours.shape == theirs.shape:
            errors = np.square(ours - theirs) if is_float(expected.dtype) else ours != theirs
        counted = np.isfinite(sizes)
        errors = np.where(np.isfinite(errors), errors, sizes)
        found.append([errors[counted].sum(), sizes[counted].sum()])
    return np.array(found)


def _runs(macs: float, bounds: tuple[int, int]) -> int:
    return int(np.clip(_MACS / (macs + 1), *bounds))


@dataclass(frozen=True)
class _Measured:
    """This holds one signature's error on each of some samples."""

    signature: Signature
    graph: Graph
    examples: list[Example]
    # By output: what makes its squared errors relative, so that each output counts alike.
    weights: Array
    # Relative to the outputs' usual size.
    errors: Array

    @classmethod
    def of(cls, signature: Signature, precisions: Mapping[str, str], parts: int) -> "_Measured":
        graph = signature.quantizer.graph(precisions)
        examples = [*signature.examples(_runs(_macs(graph) * parts, _SAMPLES))]
        found = side_by_side(lambda x: _squares(x, evaluate(graph, x.inputs)), examples)
        errors, sizes = np.moveaxis(np.array([*found]), -1, 0)
        weights = 1 / np.maximum(sizes.mean(0), np.finfo(np.float32).tiny) / sizes.shape[1]
        return cls(signature, graph, examples, weights, np.sqrt(errors @ weights))

    def shares(self, precisions: Mapping[str, str]) -> dict[str, float]:
        """Return each layer's share of the squared error. The largest get more samples."""
        base = self.signature.quantizer.layers
        names = [name for name in base.by_name if precisions.get(name, "f32") != "f32"]
        graphs = {name: self.signature.quantizer.graph({name: precisions[name]}) for name in names}
        # On a chip with no f32 products, some are rounded whatever the layers are.
        graphs[_NO_LAYER] = self.signature.quantizer.graph({})
        # A run starts at its layer, so on average it does half of the work.
        draws = _runs(_macs(self.graph) * len(names) / 2, _DRAWS_FOR_ALL)
        shares = self._shared_out(graphs, draws, 1)
        best = sorted(names, key=shares.__getitem__)[-_BEST:]
        draws = _runs(_macs(self.graph) * len(best) / 2, _DRAWS_FOR_THE_BEST)
        closer = {name: graphs[name] for name in (*best, _NO_LAYER)}
        shares |= self._shared_out(closer, draws, sum(shares[name] for name in closer))
        return {name: shares[name] for name in names}

    def _shared_out(
        self, graphs: Mapping[str, Graph], draws: int, whole: float
    ) -> dict[str, float]:
        order = np.argsort(self.errors, kind="stable")
        marks = (np.arange(draws) + 0.5) / draws * self.errors.sum()
        drawn = Counter(order[np.searchsorted(np.cumsum(self.errors[order]), marks)])
        variants = Variants(self.signature.quantizer.layers.graph, graphs)

        def share_out(number: int) -> Array:
            example = self.examples[number]
            found = variants.run(example, lambda x: _squares(example, x)[:, 0] @ self.weights)
            common = {name: found[_NO_LAYER] * (name != _NO_LAYER) for name in graphs}
            own = np.array([max(found[name] - common[name], 0) for name in graphs])
            return np.asarray(own / (own.sum() or 1) * drawn[number] / draws * whole)

        return dict(zip(graphs, np.sum([*side_by_side(share_out, drawn)], 0).tolist()))


def _macs(graph: Graph) -> int:
    return sum(map(work.macs, graph.values))


def advise(request: pb.AdviseRequest, blobs: BlobStore) -> pb.AdviseReply:
    signatures, precisions = signatures_of(request.quantizing, blobs), dict(request.precisions)
    with np.errstate(all="ignore"):
        every = [_Measured.of(x, precisions, len(signatures)) for x in signatures]
        worst = max(every, key=lambda measured: measured.errors.mean())
        error = float(worst.errors.mean())
        shares = worst.shares(precisions) if 0 < error < np.inf else {}
    samples = sum(batch_size(x.shape for x in e.inputs.values()) - e.filler for e in worst.examples)
    reply = pb.AdviseReply(advice=Advice(error=error, samples=samples))
    reply.own_errors.update({name: error * share**0.5 for name, share in shares.items()})
    _add_promotions(reply.advice, shares, every, request)
    return reply


def _add_promotions(
    advice: Advice,
    shares: Mapping[str, float],
    every: Sequence[_Measured],
    request: pb.AdviseRequest,
) -> None:
    """Add the best layers, as far as a build with all of them promoted can pass."""
    asked, signatures = request.quantizing.options.precision, [x.signature for x in every]
    layers = [signature.quantizer.layers for signature in signatures]
    free = [name for name, precision in request.precisions.items() if precision == asked]
    # By signature: the share of its work that may still leave int8.
    spare = np.array([work.int8_fraction(x.graph) - request.min_int8_share for x in every])
    totals = np.array([max(_macs(x.graph), 1) for x in layers])
    worthy = [name for name in free if shares.get(name, 0) >= _LEAST_SHARE]
    advice.detail = "no layer that can be promoted has much of it" * (not worthy)
    for name in sorted(worthy, key=lambda name: (-shares[name], name)):
        cost = np.array([sum(map(work.macs, x.by_name.get(name, ()))) for x in layers]) / totals
        if len(advice.promotions) == _ADVISED:
            break
        if len(advice.promotions) + 1 == len(free):
            advice.detail = advice.detail or f"promoting {name!r} would leave no layer in {asked}"
        elif asked == "int8" and (cost > spare + ROUNDING).any():
            advice.detail = advice.detail or f"min_int8_share leaves no room to promote {name!r}"
        else:
            spare, wider = spare - cost, promoted(signatures, name)
            elements = max(x.weight_count(name) for x in layers)
            advice.promotions.add(
                layer=name,
                precision=wider,
                error=advice.error * max(1 - shares[name], 0) ** 0.5,
                work_share=cost.max(),
                more_bytes=elements * (_BYTES[wider] - _BYTES[asked]),
            )
