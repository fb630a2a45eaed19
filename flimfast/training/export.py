"""Export a network to ONNX with 16-bit weights, and check the file against PyTorch."""

from __future__ import annotations

import copy
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from flimfast.backend.devices import select_device
from flimfast.singlepixel.networks.runtime import CARD_KEY, FORMAT_VERSION, Session

TOLERANCE = 0.01  # of an output's mean size; rounding the weights to 16 bits costs about 0.0005


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store large tensors as float16. ONNX Runtime widens them once, when it loads the file."""
    casts = []
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size >= 1024:
            name, stored = tensor.name, f"{tensor.name}.half"
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored))
            casts.append(helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT))
    nodes = [*casts, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)


def export(
    model: nn.Module,
    examples: Sequence[Mapping[str, Tensor]],
    free_axes: Mapping[str, Sequence[int]],
    outputs: list[str],
    card: Mapping[str, Any],
    path: Path,
) -> float:
    """Write `model` to `path` and return how far the file is from PyTorch on the `examples`.

    `free_axes` names the axes of each input that may have any length. The file is put in place
    only when it passes.
    """
    model = copy.deepcopy(model).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    examples = [{name: a.cpu().contiguous() for name, a in one.items()} for one in examples]
    inputs = examples[0]
    shapes = [dict.fromkeys(free_axes[name], torch.export.Dim.DYNAMIC) for name in inputs]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter warns about its own internals
        program = torch.onnx.export(
            model,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    # The exporter's notes hold stack traces, with the paths of the machine that trained.
    parts: list[Any] = [proto, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]
    del graph.value_info[:]
    _halve_weights(graph)
    helper.set_model_props(proto, {CARD_KEY: json.dumps({"version": FORMAT_VERSION, **card})})

    unfinished = path.with_suffix(".unfinished.onnx")
    try:
        unfinished.write_bytes(proto.SerializeToString())
        distance = distance_from(model, examples, unfinished)
        if not distance <= TOLERANCE:
            raise RuntimeError(f"The exported network differs from PyTorch by {distance:.2%}.")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return distance


def distance_from(model: nn.Module, examples: Sequence[Mapping[str, Tensor]], path: Path) -> float:
    """Return the largest mean difference between the file's outputs and the model's, relative."""
    session = Session(path, select_device(None, "cpu", torch.get_num_threads()))
    distances = []
    for inputs in examples:
        with torch.no_grad():
            expected = [maps.numpy() for maps in model(*inputs.values())]
        feeds = {name: value.numpy() for name, value in inputs.items()}
        found = session.run(feeds, [maps.shape for maps in expected])
        for ours, theirs in zip(found, expected, strict=True):
            distances.append(np.abs(ours - theirs).mean() / (np.abs(theirs).mean() + 1e-12))
    return float(np.max(distances))
