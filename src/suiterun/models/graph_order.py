"""Which nodes of a graph wait for which."""

import heapq
from collections.abc import Iterator

import onnx

from suiterun.backends.weights import subgraphs


def reads_of(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        local = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        taken = [*(name for inner in graph.node for name in reads_of(inner)), *(value.name for value in graph.output)]
        yield from (name for name in taken if name not in local)


def execution_order(nodes: list[onnx.NodeProto]) -> list[int]:
    """The file's own order, wherever that is valid. ONNX Runtime accepts files in which it is not."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waits = [{producer[name] for name in reads_of(node) if name in producer} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for index, sources in enumerate(waits):
        for source in sources:
            readers[source].append(index)
    ready, order = [index for index, sources in enumerate(waits) if not sources], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in readers[done]:
            waits[reader].discard(done)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    return order


def in_execution_order(graph: onnx.GraphProto) -> None:
    nodes = list(graph.node)
    if (order := execution_order(nodes)) != list(range(len(nodes))):
        ordered = onnx.GraphProto(node=[nodes[index] for index in order])
        del graph.node[:]
        graph.node.extend(ordered.node)
