"""A traced reducer as plain data, which can be replayed on scalars or on arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tf_reduce_ops import _compat, _shapes

NO_BRANCHES = (
    "`reducer` runs on many pairs at once, so it cannot branch or loop on their"
    " values; choose with `tf.where` instead"
)
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_CONTROL_FLOW = {
    "If",
    "StatelessIf",
    "Case",
    "StatelessCase",
    "While",
    "StatelessWhile",
}
# These give the same on arrays as on each of their elements, in XLA too.
_ELEMENTWISE = """
    Abs Acos Acosh Add AddV2 Angle Asin Asinh Atan Atan2 Atanh Bitcast BitwiseAnd
    BitwiseOr BitwiseXor Cast Ceil Complex ComplexAbs Conj Cos Cosh Div DivNoNan
    Equal Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity
    Imag Invert IsFinite IsInf IsNan LeftShift Less LessEqual Log Log1p LogicalAnd
    LogicalNot LogicalOr Maximum Minimum Mod Mul MulNoNan Neg NotEqual Pow Real
    RealDiv Reciprocal Relu RightShift Rint Round Rsqrt SelectV2 Sigmoid Sign Sin
    Sinh Softplus Sqrt Square SquaredDifference StopGradient Sub Tan Tanh
    TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
""".split()  # noqa: SIM905


@dataclasses.dataclass(frozen=True)
class Step:
    """One op. Slots number the values that ops take and give."""

    node: bytes
    """A serialised NodeDef with the op's type and attributes."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    dtypes: tuple[tf.DType, ...]
    elementwise: bool


@dataclasses.dataclass(frozen=True)
class Program:
    """Equal for equal reducers, and free of references to the values they use."""

    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    elementwise: bool = False
    """Whether all inputs are scalars, and arrays may be put in their place."""

    def __call__(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Adds the steps to the graph being traced."""
        values = dict(zip(self.inputs, inputs, strict=True))
        for step in self.steps:
            node = tf.compat.v1.NodeDef.FromString(step.node)
            arguments = [values[slot] for slot in step.inputs]
            op = _compat.create_op(node.op, arguments, step.dtypes, dict(node.attr))
            values.update(zip(step.outputs, op.outputs, strict=True))
        return [values[slot] for slot in self.outputs]

    def map(
        self, arrays: Sequence[tf.Tensor], rest: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        """Runs on each position of same-shaped arrays, with `rest` as they are."""
        shape = _shapes.sizes(arrays[0])
        if self.elementwise:
            results = self([*arrays, *rest])
            # A result that ignores the arrays is still a scalar.
            results = [
                y if y.shape.rank else tf.broadcast_to(y, shape) for y in results
            ]
        else:
            flat = [tf.reshape(x, [-1]) for x in arrays]
            results = tf.vectorized_map(lambda xs: self([*xs, *rest]), flat, warn=False)
            results = [tf.reshape(y, shape) for y in results]
        return results


class _Flattener:
    """Lists the ops that a graph's outputs need, with function calls inlined."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.shapes: list[tf.TensorShape] = []

    def slots(self, tensors: Sequence[tf.Tensor]) -> list[int]:
        self.shapes += [x.shape for x in tensors]
        return list(range(len(self.shapes) - len(tensors), len(self.shapes)))

    def add(self, graph: tf.Graph, inputs: Sequence[int]) -> list[int]:
        slots = dict(zip((x.name for x in graph.inputs), inputs, strict=True))
        needed = {x.op for x in graph.outputs}
        for op in reversed(graph.get_operations()):
            if op in needed:
                needed.update(x.op for x in op.inputs)
        for op in graph.get_operations():
            if op in needed and op.outputs[0].name not in slots:
                outputs = self._add_op(op, [slots[x.name] for x in op.inputs])
                slots.update(zip((y.name for y in op.outputs), outputs, strict=True))
        return [slots[y.name] for y in graph.outputs]

    def _add_op(self, op: tf.Operation, inputs: list[int]) -> list[int]:
        if op.type in _CONTROL_FLOW:
            raise TypeError(f"{NO_BRANCHES} of `tf.cond`, `tf.case` or `tf.while_loop`")
        if op.type in _CALLS:
            return self.add(_compat.called_graph(op, "f"), inputs)
        attrs = {k: v for k, v in op.node_def.attr.items() if not k.startswith("_")}
        node = tf.compat.v1.NodeDef(op=op.type, attr=attrs)
        outputs = self.slots(op.outputs)
        scalars = all(x.shape.rank == 0 for x in [*op.inputs, *op.outputs])
        self.steps.append(
            Step(
                node.SerializeToString(deterministic=True),
                tuple(inputs),
                tuple(outputs),
                tuple(y.dtype for y in op.outputs),
                scalars and op.type in _ELEMENTWISE,
            )
        )
        return outputs


def split(graph: tf.Graph, arguments: int) -> tuple[Program, Program]:
    """Splits a function into what it does once, and what for each call.

    The graph's inputs are `arguments` arguments and then its captures. The first
    program maps the captures to invariants, such as the values of variables. The
    second maps the arguments and those invariants to the graph's outputs.
    """
    flattener = _Flattener()
    inputs = flattener.slots(graph.inputs)
    outputs = flattener.add(graph, inputs)
    varying, captured = set(inputs[:arguments]), set(inputs[arguments:])
    once, each = [], []
    elementwise = True
    for step in flattener.steps:
        if varying.intersection(step.inputs):
            varying.update(step.outputs)
            each.append(step)
            elementwise &= step.elementwise
        elif captured.intersection(step.inputs):
            captured.update(step.outputs)
            once.append(step)
        else:  # Constants, which either program may need.
            once.append(step)
            each.append(step)
    used = {*outputs, *(slot for step in each for slot in step.inputs)}
    invariants = tuple(sorted(used & captured))
    return (
        Program(tuple(inputs[arguments:]), tuple(once), invariants),
        Program(
            (*inputs[:arguments], *invariants), tuple(each), tuple(outputs), elementwise
        ),
    )
