"""The judge as an ONNX graph: the encoder's own, with the adapter and without the encoder's weights."""

from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from keepworth.processors.policy.extractive.network import Vector
from keepworth.streams.models.writer import ENCODER


def judge_graph(fitted: dict[str, tuple[Vector, Vector]]) -> NDArray[np.uint8]:
    """It gives logits for each token. The last layer is linear, so their mean is the text's logits."""
    model = onnx.load(hf_hub_download(*ENCODER.split(":")))
    graph, nodes = model.graph, list(model.graph.node)
    del graph.initializer[:], graph.value_info[:], graph.node[:]

    def add(operation: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"judge/{len(graph.node)}"
        graph.node.append(helper.make_node(operation, inputs, [output], **attributes))
        return output

    def constant(weights: Vector) -> str:
        name = f"judge/weights/{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(weights.astype(np.float16), name))
        return add("Cast", name, to=TensorProto.FLOAT)

    unquantised = {node.output[0]: node.input[0] for node in nodes if node.op_type == "DynamicQuantizeLinear"}
    inputs = {node.name: unquantised[node.input[0]] for node in nodes if node.op_type == "MatMulInteger"}
    paths = {"/" + name.replace(".", "/").replace("layer/", "layer."): name for name in fitted}
    for node in nodes:
        path, _, operation = node.name.rpartition("/")
        graph.node.append(node)
        if path in paths and operation == "Add":  # The layer's last step, which adds its bias.
            graph.node[-1].output[0] = unadapted = f"{path}/unadapted"
            down, up = map(constant, fitted[paths.pop(path)])
            change = add("MatMul", add("MatMul", inputs[f"{path}/MatMul_quant"], down), up)
            add("Add", unadapted, change, output=node.output[0])
    if list(paths.values()) != ["head"]:
        raise ValueError(f"The graph of {ENCODER} lacks layers that were adapted: {list(paths)}")
    weights, bias = map(constant, fitted["head"])
    logits = add("Add", add("MatMul", graph.output.pop().name, weights), bias)
    graph.output.append(helper.make_tensor_value_info(logits, TensorProto.FLOAT, None))
    return np.frombuffer(model.SerializeToString(), np.uint8)
