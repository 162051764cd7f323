"""Ties each map op to its backward op and to its plain formula.

A map op reduces each slice and then rewrites its elements, as softmax does. Its plain
formula is the same arithmetic in differentiable float64 ops. Differentiating the
formula gives the second and higher derivatives. The formula also stands in for the op
on input that the kernels do not take.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes
from tf_reduce_ops._formulas import wide
from tf_reduce_ops._formulas.folding import Folding
from tf_reduce_ops._formulas.members import Members
from tf_reduce_ops._formulas.segments import Segments

DYNAMIC_ONE = "under jit there is no gradient where a dynamic size broadcasts"


@dataclasses.dataclass(frozen=True)
class Call:
    """The operands of one map, by role. See `Role`, in cc/core/operand.h."""

    op: _ops.MapOp
    elements: Sequence[tf.Tensor]
    axes: Any
    parameter: Any = None
    per_slice: Sequence[tf.Tensor] = ()
    positions: Sequence[tf.Tensor | None] = ()
    mask: tf.Tensor | None = None
    out_type: tf.DType | None = None
    """For an op that takes it. None is the dtype of the elements."""
    results: Sequence[tf.Tensor] = ()
    """What the op returned, which a gradient rule is given."""

    @classmethod
    def of(cls, op: _ops.MapOp, named: Mapping[str, Any]) -> Call:
        """Builds a call from a mapping of operand names to values."""

        def each(role: str) -> list[Any]:
            return [named[name] for name in op.names(role)]

        def only(role: str) -> Any:
            return next(iter(each(role)), None)

        return cls(
            op,
            each("element"),
            only("axes"),
            only("parameter"),
            each("per_slice"),
            each("per_position"),
            only("mask"),
            named.get("out_type"),
        )

    def named(self) -> dict[str, Any]:
        """The inverse of `of`."""
        single = {"axes": self.axes, "parameter": self.parameter, "mask": self.mask}
        return self._named_arrays() | {
            name: value
            for role, value in single.items()
            for name in self.op.names(role)
        }

    @property
    def x(self) -> tf.Tensor:
        return self.elements[0]

    def _named_arrays(self) -> dict[str, Any]:
        by_role = {
            "element": self.elements,
            "per_slice": self.per_slice,
            "per_position": self.positions,
        }
        return {
            name: value
            for role, values in by_role.items()
            for name, value in zip(self.op.names(role), values, strict=False)
        }

    def arrays(self) -> dict[str, tf.Tensor]:
        """The operands that have gradients, by name: all the arrays of floats."""
        return {
            name: value
            for name, value in self._named_arrays().items()
            if value is not None and not value.dtype.is_integer
        }

    def with_arrays(self, arrays: Sequence[Any]) -> Call:
        """A copy with these values in place of those of `arrays()`."""
        named = self._named_arrays() | dict(zip(self.arrays(), arrays, strict=True))
        elements, per_slice, positions = (
            [named.get(name) for name in self.op.names(role)]
            for role in ("element", "per_slice", "per_position")
        )
        return dataclasses.replace(
            self, elements=elements, per_slice=per_slice, positions=positions
        )

    def run(self, name: str | None = None) -> list[tf.Tensor]:
        takes_type = self.op.takes_out_type
        attributes = {"out_type": self.out_type or self.x.dtype} if takes_type else {}
        return self.op(
            self.elements,
            self.axes,
            self.parameter,
            self.per_slice,
            self.positions,
            self.mask,
            name,
            **attributes,
        )

    def run_plainly(self) -> list[tf.Tensor]:
        """Computes the results of `run` by the op's plain formula."""
        axes = self.axes
        axes = axes if isinstance(axes, Segments) else _arguments.axes(axes, self.x)
        return FORMULAS[self.op](dataclasses.replace(self, axes=axes))


Formula = Callable[[Call], list[tf.Tensor]]
FORMULAS: dict[_ops.MapOp, Formula] = {}
Gradient = Callable[[Call, Sequence[Any], Container[str]], list[Any]]
"""Maps a call and its upstream gradients to the gradients of `call.arrays()`.

The last argument names the operands whose gradients will be used. Others may get None.
"""
GRADIENTS: dict[_ops.MapOp, Gradient] = {}


def pull_back(
    fn: Callable[[list[tf.Tensor]], Sequence[tf.Tensor]],
    arrays: Sequence[tf.Tensor],
    upstream: Sequence[Any],
) -> list[tf.Tensor]:
    """Returns the vector-Jacobian product of `fn` at `arrays`, one for each array.

    `upstream` has a gradient, or None, for each result of `fn`. An array that no result
    depends on gets zeros.
    """
    # Without the copies, a tensor that is passed twice would get the sum of both its
    # gradients in each place.
    copies = [tf.identity(array) for array in arrays]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(copies)
        results = fn(copies)
    used = [
        i
        for i, g in enumerate(upstream)
        if g is not None and not results[i].dtype.is_integer
    ]

    def pull(weights: list[tf.Tensor]) -> list[tf.Tensor]:
        outputs = [results[i] for i in used]
        gradients = tape.gradient(
            outputs, copies, weights, unconnected_gradients="zero"
        )
        return list(map(tf.convert_to_tensor, gradients))

    return wide.within_range(
        pull, [tf.convert_to_tensor(upstream[i]) for i in used], arrays
    )


def is_wanted(node: Any, index: int) -> bool:
    """Whether the gradient of the node's input at `index` will be used.

    A tape lists the inputs that it skips. A graph lists none, but prunes unused
    gradients later.
    """
    return index not in (getattr(node, "skip_input_indices", None) or ())


def sum_to(gradient: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Sums `gradient` over the axes along which `x` was broadcast."""
    if x.shape.is_fully_defined() and x.shape == gradient.shape:
        return gradient
    if (
        x.shape.is_fully_defined()
        and x.shape.num_elements() == gradient.shape.num_elements()
    ):
        return _shapes.reshape_like(gradient, x)
    shape = tf.shape(x)
    axes = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=tf.shape(gradient)).r0
    total = _ops.SUM(gradient, axes)
    # XLA finds the broadcast axes from the upper bounds of dynamic sizes, so it misses
    # a size that is 1 only at run time.
    if _compat.tracing_for_xla():
        fits = tf.equal(tf.size(total), tf.size(x))
        total = _ops.check(fits, total, message=DYNAMIC_ONE)
    return tf.reshape(total, shape)


def with_axes_back(y: tf.Tensor, a: tf.Tensor, b: tf.Tensor, axes: Any) -> tf.Tensor:
    """Reshapes `y`, a value for each slice of a pair, to keep the reduced axes."""
    if a.shape.is_fully_defined() and a.shape == b.shape:
        return tf.reshape(
            y, _shapes.vector(_shapes.kept_shape(a, _arguments.axes(axes, a)))
        )
    ranks = a.shape.rank, b.shape.rank, y.shape.rank
    if None not in ranks:
        known = _arguments.known_axes(axes, max(ranks[:2]))
        if isinstance(known, tuple):
            return functools.reduce(tf.expand_dims, sorted(known), y)
    shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
    return tf.reshape(y, tf.where(_shapes.are_among(axes, tf.size(shape)), 1, shape))


def _register_gradient(op: _ops.MapOp, gradient: Gradient) -> None:
    GRADIENTS[op] = gradient

    def of_node(node: tf.Operation, *upstream: Any) -> list[Any]:
        call = Call.of(op, _ops.operands_of(node))
        out_type = node.outputs[0].dtype
        call = dataclasses.replace(call, out_type=out_type, results=node.outputs)
        places = _ops.operands_of(node, range(len(node.inputs)))
        wanted = [name for name in call.arrays() if is_wanted(node, places[name])]
        gradients = zip(call.arrays(), gradient(call, upstream, wanted), strict=True)
        return _ops.input_gradients(node, **dict(gradients))

    _ops.gradient(op.type)(of_node)


def differentiate_by_formula(op: _ops.MapOp, formula: Formula) -> None:
    """Registers the plain formula of `op`, and differentiates `op` through it."""
    FORMULAS[op] = formula
    _register_gradient(
        op,
        lambda call, upstream, _: pull_back(
            lambda arrays: call.with_arrays(arrays).run_plainly(),
            list(call.arrays().values()),
            upstream,
        ),
    )


def _upstream_names(op: _ops.MapOp) -> list[str]:
    """What a backward op calls the upstream gradient of each of the op's results."""
    return ["upstream", *(f"of_{y.name}" for y in op.results[1:] if not y.is_saved)]


def _gradient_names(op: _ops.MapOp, call: Call) -> list[str]:
    """The operand of `op` whose gradient is each result of the backward `call`."""
    named = call.named()
    others = [y.name.removesuffix("_gradient") for y in call.op.results[1:]]
    absent = [name for name in op.names("per_position") if named[name] is None]
    return [op.names("element")[0], *(name for name in others if name not in absent)]


def backward_through(forward: Formula, call: Call) -> list[tf.Tensor]:
    """Computes the results of a backward op by differentiating `forward`.

    `call` holds the backward op's operands, and `forward` computes the forward op.
    """
    op, named, x = _ops.MAPS[call.op.key.removesuffix("_grad")], call.named(), call.x
    if isinstance(call.axes, Segments):
        shape = [call.axes.size(), _shapes.sizes(x)[1]]
    else:
        shape = _shapes.kept_shape(x, call.axes)
    for name in call.op.names("per_slice"):
        named[name] = _shapes.broadcast(named[name], shape)
    for name in op.names("per_slice"):
        # No gradient depends on an operand that the backward op lacks.
        named.setdefault(name, tf.zeros_like(named[op.names("per_slice")[0]]))
    upstream = [named[name] for name in _upstream_names(op)]
    own = Call.of(op, named | {"out_type": upstream[0].dtype})
    found = pull_back(
        lambda arrays: forward(own.with_arrays(arrays)),
        list(own.arrays().values()),
        upstream,
    )
    gradients = dict(zip(own.arrays(), found, strict=True))
    outputs = _compat.op_def(call.op.type).output_arg
    return [
        tf.cast(gradients[name], tf.as_dtype(output.type))
        if output.type
        else gradients[name]
        for name, output in zip(_gradient_names(op, call), outputs, strict=False)
    ]


Plain = Callable[[Call], Any]
Rule = Callable[[Call, tf.Tensor], tf.Tensor]
"""Maps a call and its first upstream gradient to the gradient of one operand."""


def formula_of(*ops: _ops.MapOp, **rules: Rule) -> Callable[[Plain], Plain]:
    """Returns a decorator that registers the plain formula, and gradients, of `ops`.

    The formula gets a `Call` that is already folded (see `Folding`), with per-position
    operands that broadcast to the elements. It returns the op's result, or a tuple of
    results, without those that are saved. Per-slice results must keep the reduced axes.

    The first derivative comes from the backward op if cc/core/ops.h has one, and
    otherwise from the formula. `rules` gives the gradients that a backward op leaves
    out, by their operands' names. A backward op that does not take the forward op's
    input needs a formula of its own, which must be registered first.
    """

    def register(plain: Plain) -> Plain:
        for op in ops:
            forward = functools.partial(_run_folded, plain)
            backward = _ops.MAPS.get(f"{op.key}_grad")
            if backward is None:
                differentiate_by_formula(op, forward)
                continue
            FORMULAS[op] = forward
            _register_gradient(op, functools.partial(_run_backward, backward, rules))
            if backward not in FORMULAS:
                through = functools.partial(backward_through, forward)
                differentiate_by_formula(backward, through)
        return plain

    return register


def _run_folded(plain: Plain, call: Call) -> list[tf.Tensor]:
    op = call.op
    if isinstance(call.axes, Segments):
        is_shared = all(g.shape.rank == 0 for g in call.per_slice)
        members = Members.of(call.axes.used(call.x) if is_shared else call.axes, call.x)
        given = list(map(members.spread, call.per_slice))
        return [plain(Call(op, [call.x], members, None, given, (), members.mask))]
    # Folding would merge the pooled axis with the other kept ones.
    f = Folding(call.x, call.axes, may_fold="pools_channels" not in op.traits)
    folded = dataclasses.replace(
        call,
        elements=list(map(f.elements, call.elements)),
        axes=f.axes,
        per_slice=list(map(f.per_slice, call.per_slice)),
        positions=[None if p is None else f.per_position(p) for p in call.positions],
        mask=None if call.mask is None else f.elements(call.mask),
    )
    rows = [row for row in op.results if not row.is_saved]
    results = [
        f.restore(y) if row.role == "element" else f.restore_result(y, True)
        for row, y in zip(rows, tf.nest.flatten(plain(folded)), strict=True)
    ]
    # The formula of the backward op reads no saved result, so zeros stand in for them.
    saved = len(op.results) - len(rows)
    return results + [tf.zeros(tf.shape(results[0]), tf.float64) for _ in range(saved)]


def _run_backward(
    backward: _ops.MapOp,
    rules: Mapping[str, Rule],
    call: Call,
    upstream: Sequence[Any],
    wanted: Container[str],
) -> list[Any]:
    """The gradient rule of a map that has a backward op.

    That op's operands are found by name, among the forward op's operands and results
    and their upstream gradients.
    """
    op, arrays = call.op, call.arrays()
    named = call.named()
    named.update(zip((y.name for y in op.results), call.results, strict=False))
    for i, name in enumerate(_upstream_names(op)):
        g = upstream[i]
        named[name] = (
            tf.zeros_like(call.results[i]) if g is None else tf.convert_to_tensor(g)
        )
    own = Call.of(backward, named)
    found = dict(zip(_gradient_names(op, own), own.run(), strict=True))

    def gradient_of(name: str, x: tf.Tensor) -> tf.Tensor | None:
        if name not in rules and name not in op.names("per_slice"):
            return found[name]
        if name not in wanted:
            return None
        g = rules[name](call, named["upstream"]) if name in rules else found[name]
        return tf.cast(sum_to(g, x), x.dtype)

    return [gradient_of(name, x) for name, x in arrays.items()]
