"""This module runs ONNX Runtime as the judge of an import.

Its results are compared with, and never returned.
"""

from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tensormill.checks import peer
from tensormill.tensors import Array, Tensors


def _plainly(options: Any) -> None:
    levels = peer.import_onnxruntime().GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    # Memory that would only pay over many runs.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")


def run(model: onnx.ModelProto, weights_folder: Path, inputs: Mapping[str, Array]) -> Tensors:
    """Return ONNX Runtime's outputs, or raise `PeerError` if there is nothing to compare with."""
    return peer.start(model.SerializeToString(), 1, weights_folder, _plainly)(dict(inputs))


def layers(
    model: onnx.ModelProto, weights_folder: Path, inputs: Mapping[str, Array], names: Set[str]
) -> Tensors:
    """Return those tensors that belong to the main graph, or none if they cannot be had."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    computed = {name for node in model.graph.node for name in node.output}
    hidden = (computed & names) - {output.name for output in model.graph.output}
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(hidden))
    try:
        found = run(probe, weights_folder, inputs)
    except peer.PeerError:
        return {}
    return {name: x for name, x in found.items() if name in names and isinstance(x, np.ndarray)}
