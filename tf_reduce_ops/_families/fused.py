"""Ties each op that reduces and then maps to its backward op and its plain formula.

A plain formula is the op's arithmetic in differentiable float64 ops. It gives the
derivatives of the backward op, and serves whatever the kernels do not take.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes, _wide
from tf_reduce_ops._folding import Folding
from tf_reduce_ops._inputs.members import Members
from tf_reduce_ops._inputs.segments import Segments

DYNAMIC_ONE = "under jit there is no gradient where a dynamic size broadcasts"


@dataclasses.dataclass(frozen=True)
class Call:
    """The inputs of one such op. See `MapInfo`, in cc/core/maps.h."""

    op: _ops.MapOp
    elements: Sequence[tf.Tensor]
    axes: Any
    parameter: Any = None
    given: Sequence[tf.Tensor] = ()
    positions: Sequence[tf.Tensor | None] = ()
    mask: tf.Tensor | None = None

    @classmethod
    def of(cls, op: _ops.MapOp, node: Any, inputs: Sequence[Any]) -> Call:
        """`inputs` has a value for each input of the node."""
        rest = iter(inputs)
        return cls(
            op,
            [next(rest) for _ in range(op.elements)],
            next(rest),
            next(rest) if op.has_parameter else None,
            [next(rest) for _ in range(op.per_slice)],
            [next(rest) if node.get_attr(f"T{n}") else None for n in op.per_position],
            next(rest, None),
        )

    @classmethod
    def of_segments(cls, op: _ops.MapOp, node: Any, arrays: Sequence[Any]) -> Call:
        """For a node that runs `op` by segment. `arrays` come in the usual order."""
        elements, given = arrays[: op.elements], arrays[op.elements :]
        segments = Segments.of(node)
        if given and given[0].shape.rank == 2:
            segments = segments.sized_like(given[0])
        parameter = node.inputs[3] if op.has_parameter else None
        return cls(op, elements, segments, parameter, given)

    @property
    def x(self) -> tf.Tensor:
        return self.elements[0]

    def arrays(self) -> list[tf.Tensor]:
        """The inputs that have gradients."""
        present = [p for p in self.positions if p is not None]
        return [*self.elements, *self.given, *present]

    def with_arrays(self, arrays: Sequence[Any]) -> Call:
        rest = iter(arrays)
        return dataclasses.replace(
            self,
            elements=[next(rest) for _ in self.elements],
            given=[next(rest) for _ in self.given],
            positions=[None if p is None else next(rest) for p in self.positions],
        )

    def by_input(self, gradients: Sequence[Any]) -> list[Any]:
        """Spreads the gradients of the arrays over all the inputs."""
        count = len(self.elements)
        constants = [None] * (1 + self.op.has_parameter)
        masks = [None] * (self.mask is not None)
        return [*gradients[:count], *constants, *gradients[count:], *masks]

    def run(self, name: str | None = None) -> list[tf.Tensor]:
        return self.op(
            self.elements,
            self.axes,
            self.parameter,
            self.given,
            self.positions,
            self.mask,
            name,
        )

    def run_plainly(self) -> list[tf.Tensor]:
        """What `run` gives, by the plain formula."""
        axes = self.axes
        axes = axes if isinstance(axes, Segments) else _arguments.axes(axes, self.x)
        return FORMULAS[self.op](dataclasses.replace(self, axes=axes))


Formula = Callable[[Call], list[tf.Tensor]]
FORMULAS: dict[_ops.MapOp, Formula] = {}
Gradient = Callable[[Call, Sequence[Any], bool], list[Any]]
"""From a call and its upstream gradients, the gradients of its arrays.

The flag says whether that of a per-slice input is wanted.
"""
GRADIENTS: dict[_ops.MapOp, Gradient] = {}


def pull_back(
    fn: Callable[[list[tf.Tensor]], Sequence[tf.Tensor]],
    arrays: Sequence[tf.Tensor],
    upstream: Sequence[Any],
) -> list[tf.Tensor]:
    """The gradients of the arrays, given those of the results of `fn`, or None."""
    # Copies keep apart an array that is passed twice.
    copies = [tf.identity(array) for array in arrays]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(copies)
        results = fn(copies)
    used = [i for i, g in enumerate(upstream) if g is not None]

    def pull(weights: list[tf.Tensor]) -> list[tf.Tensor]:
        outputs = [results[i] for i in used]
        gradients = tape.gradient(
            outputs, copies, weights, unconnected_gradients="zero"
        )
        return list(map(tf.convert_to_tensor, gradients))

    return _wide.within_range(
        pull, [tf.convert_to_tensor(upstream[i]) for i in used], arrays
    )


def is_wanted(node: Any, index: int) -> bool:
    """A tape says which gradients it will drop. A graph prunes them by itself."""
    return index not in (getattr(node, "skip_input_indices", None) or ())


def sum_to(gradient: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The gradient of `x`, from that of its broadcast."""
    if x.shape.is_fully_defined() and x.shape == gradient.shape:
        return gradient
    shape = tf.shape(x)
    axes = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=tf.shape(gradient)).r0
    total = _ops.SUM(gradient, axes)
    if _compat.tracing_for_xla():  # It finds the axes from the bounds of the sizes.
        fits = tf.equal(tf.size(total), tf.size(x))
        total = _ops.check(fits, total, message=DYNAMIC_ONE)
    return tf.reshape(total, shape)


def _register_gradient(op: _ops.MapOp, gradient: Gradient) -> None:
    GRADIENTS[op] = gradient

    def of_node(node: tf.Operation, *upstream: Any) -> list[Any]:
        call = Call.of(op, node, node.inputs)
        wanted = is_wanted(node, op.elements + 1 + op.has_parameter)
        return call.by_input(gradient(call, upstream, wanted))

    _ops.gradient(op.type)(of_node)


def backward_formula(op: _ops.MapOp, formula: Formula) -> None:
    """Gives a backward op its plain formula, and by that its own derivatives."""
    FORMULAS[op] = formula
    _register_gradient(
        op,
        lambda call, upstream, _: pull_back(
            lambda arrays: call.with_arrays(arrays).run_plainly(),
            call.arrays(),
            upstream,
        ),
    )


def backward_through(forward: Formula, call: Call) -> list[tf.Tensor]:
    """What a backward op gives, as the derivative of a form of its forward op."""
    x, upstream = call.elements
    op = _ops.MAPS[call.op.key.removesuffix("_grad")]
    if isinstance(call.axes, Segments):
        shape = [call.axes.size(), _shapes.sizes(x)[1]]
    else:
        shape = _shapes.kept_shape(x, call.axes)
    given = [_shapes.broadcast(value, shape) for value in call.given]
    call = dataclasses.replace(call, op=op, elements=[x], given=given)
    return pull_back(
        lambda arrays: forward(call.with_arrays(arrays)), call.arrays(), [upstream]
    )


Plain = Callable[[Call], tf.Tensor]


def formula_of(*ops: _ops.MapOp) -> Callable[[Plain], Plain]:
    """Registers the plain formula of forward ops, and with it all their gradients.

    It gets a call of few axes, whose per-position inputs broadcast to the elements.
    """

    def register(plain: Plain) -> Plain:
        for op in ops:
            _register(op, plain)
        return plain

    return register


def _register(op: _ops.MapOp, plain: Plain) -> None:
    backward = _ops.MAPS[f"{op.key}_grad"]

    def forward(call: Call) -> list[tf.Tensor]:
        if isinstance(call.axes, Segments):
            is_shared = all(g.shape.rank == 0 for g in call.given)
            members = Members.of(
                call.axes.used(call.x) if is_shared else call.axes, call.x
            )
            given = list(map(members.spread, call.given))
            return [plain(Call(op, [call.x], members, None, given, (), members.mask))]
        f = Folding(call.x, call.axes)
        folded = Call(
            op,
            [f.elements(call.x)],
            f.axes,
            call.parameter,
            list(map(f.per_slice, call.given)),
            [None if p is None else f.per_position(p) for p in call.positions],
            None if call.mask is None else f.elements(call.mask),
        )
        return [f.restore(plain(folded))]

    def gradient(call: Call, upstream: Sequence[Any], wanted: bool) -> list[Any]:
        elements = [call.x, tf.convert_to_tensor(upstream[0])]
        results = dataclasses.replace(call, op=backward, elements=elements).run()
        if call.given:
            results[1] = sum_to(results[1], call.given[0]) if wanted else None
        return results

    FORMULAS[op] = forward
    backward_formula(backward, functools.partial(backward_through, forward))
    _register_gradient(op, gradient)
