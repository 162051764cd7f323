"""The order of a scan, and the linear recurrence from which its gradients are made.

The recurrence takes the step h = a h + b for each factor a and term b. It starts from
h = 0, unless from 1. From 0 it has three forms:

    exclusive:    h_j = sum over i < j  of b_i * (product of a_k for i < k < j)
    inclusive:    h_j = sum over i <= j of b_i * (product of a_k for i < k <= j)
    terms first:  h_j = sum over i <= j of b_i * (product of a_k for i <= k < j)

The first is its own transpose, and the other two are transposes of each other. So
derivatives of every order are again recurrences. None divides, so a zero factor needs
no special case.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._formulas import fused, scaling, wide
from tf_reduce_ops._formulas.custom_gradient import with_only_gradient

_RECURRENCE, _SPLIT = _ops.SCANS["recurrence"], _ops.SCANS["split_recurrence"]


@dataclasses.dataclass(frozen=True)
class Order:
    """How a scan takes the elements of each slice. See `ScanOrder`, in cc/cpu/api.h."""

    axes: _arguments.Axes
    """The one axis to scan."""
    exclusive: bool = False
    reverse: bool = False
    starts: tf.Tensor | None = None
    """Flags the first element of each ragged row."""
    terms_first: bool = False
    from_one: bool = False

    @classmethod
    def of(cls, node: Any) -> Order:
        named = _ops.operands_of(node)
        return cls(
            named["axes"],
            node.get_attr("exclusive"),
            node.get_attr("reverse"),
            named["starts"],
            *(
                map(node.get_attr, ["terms_first", "from_one"])
                if "terms" in named
                else ()
            ),
        )

    def transposed(self) -> Order:
        terms_first = not (self.exclusive or self.terms_first)
        return dataclasses.replace(
            self, reverse=not self.reverse, terms_first=terms_first, from_one=False
        )

    def as_exclusive(self) -> Order:
        return dataclasses.replace(self, exclusive=True, terms_first=False)

    def run(
        self,
        op: _ops.ScanOp,
        *elements: tf.Tensor,
        mask: tf.Tensor | None = None,
        dtype: tf.DType | None = None,
        name: str | None = None,
    ) -> Any:
        """Only a recurrence reads `terms_first` and `from_one`."""
        own = {"terms_first": self.terms_first, "from_one": self.from_one}
        return op(
            elements,
            self.axes,
            self.starts,
            mask,
            out_type=dtype or elements[0].dtype,
            exclusive=self.exclusive,
            reverse=self.reverse,
            name=name,
            **(own if len(elements) > 1 else {}),
        )

    def recur(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return self.run(_RECURRENCE, a, b)


def unmasked(mask: tf.Tensor | None, x: tf.Tensor, fill: float = 0) -> tf.Tensor:
    """`wide.where`, for any rank."""
    if mask is not None and (x.shape.rank or 0) > _shapes.MAX_BROADCAST_RANK:
        # Unlike `tf.where`, the v1 op does not broadcast, and so takes any rank.
        mask = _shapes.broadcast(mask, _shapes.sizes(x))
        return tf.compat.v1.where(mask, x, tf.zeros_like(x) + fill)
    return wide.where(mask, x, fill)


def _times(before: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
    """Returns conj(before) * after. For real numbers, 0 wherever `after` is."""
    if before.dtype.is_complex:
        return tf.math.conj(before) * after
    return tf.math.multiply_no_nan(before, after)


def _around_factors(order: Order) -> tuple[Order, Order]:
    """The recurrences that give what comes before each factor, and what comes after."""
    backward = order.transposed()
    if order.terms_first:
        return order, backward.as_exclusive()
    return order.as_exclusive(), backward


def factors_gradient(
    order: Order, a: tf.Tensor, b: tf.Tensor, upstream: tf.Tensor
) -> tf.Tensor:
    """Returns the gradient of a recurrence by its factors. All have one dtype.

    A factor multiplies the h before it, and the product reaches the results after it
    through the transposed recurrence. The gradient is that h times that transpose.
    Either may be out of range where their product is not, so both are split into a
    mantissa and an exponent. The derivatives of the gradient are not split.
    """
    dtype, conj = a.dtype, tf.math.conj
    # The rule may read only its inputs, so the order's own tensors are among them.
    own = {k: v for k, v in vars(order).items() if isinstance(v, tf.Tensor)}

    def orders(inputs: Sequence[tf.Tensor]) -> tuple[Order, Order]:
        named = dict(zip(own, inputs[3:], strict=True))
        return _around_factors(dataclasses.replace(order, **named))

    def value(inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        (a, b, g), (forward, backward) = inputs[:3], orders(inputs)
        before, k = forward.run(_SPLIT, a, b, dtype=wide.wide_dtype(dtype))
        after, more = backward.run(_SPLIT, conj(a), g, dtype=wide.wide_dtype(dtype))
        k, mantissas = tf.math.real(k + more), _times(before, after)
        del before, after, more
        y = wide.map_parts(lambda x: _with_exponent(x, k, dtype), mantissas)
        return wide.cast(y, dtype)

    def rule(inputs: Sequence[tf.Tensor], upstream: tf.Tensor) -> list[Any]:
        """The product rule for conj(before) * after, two recurrences in `a`."""
        a, b, g, u = map(wide.widen, (*inputs[:3], upstream))
        forward, backward = orders(inputs)
        of_before = conj(_times(backward.recur(conj(a), g), u))
        of_after = _times(conj(forward.recur(a, b)), u)
        gradients = (
            factors_gradient(forward, a, b, of_before)
            + conj(factors_gradient(backward, conj(a), g, of_after)),
            forward.transposed().recur(conj(a), of_before),
            backward.transposed().recur(a, of_after),
        )
        return [wide.cast(each, dtype) for each in gradients] + [None] * len(own)

    return with_only_gradient(value, rule, [a, b, upstream, *own.values()])


def _with_exponent(x: tf.Tensor, k: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns x * 2^k, as accurately and over as wide a range as `dtype` needs."""
    if wide.is_double(dtype):
        return scaling.multiply(x, wide.like(1, x), k)
    return x * scaling.rough_power_of_two(k)


@_ops.gradient(_RECURRENCE.type)
def _recurrence_gradient(node: tf.Operation, upstream: Any) -> list[Any]:
    order, named = Order.of(node), _ops.operands_of(node)
    mask, g = named["mask"], tf.convert_to_tensor(upstream)
    dtype = max(named["factors"].dtype, g.dtype, key=lambda each: each.size)
    a = unmasked(mask, wide.cast(named["factors"], dtype), 1)
    b, g = unmasked(mask, wide.cast(named["terms"], dtype)), wide.cast(g, dtype)
    gradients = {"terms": order.transposed().recur(tf.math.conj(a), g)}
    if fused.is_wanted(node, 0):
        gradients["factors"] = factors_gradient(order, a, b, g)
    return _ops.input_gradients(
        node,
        **{
            name: wide.cast(unmasked(mask, each), named[name].dtype)
            for name, each in gradients.items()
        },
    )


tf.no_gradient(_SPLIT.type)
