"""`tf.custom_gradient` on lists of tensors, without leaking the traced graph.

TensorFlow's global registry would keep each gradient function, and its graph, for good.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat, _marks

Tensors = list[tf.Tensor]

_TRANSIENT = contextvars.ContextVar("transient", default=False)


@contextlib.contextmanager
def transient(is_transient: bool = True) -> Iterator[None]:
    """Says that graphs traced in this block are never saved.

    Their custom gradients then need no entry in TensorFlow's registry.
    """
    token = _TRANSIENT.set(is_transient)
    try:
        yield
    finally:
        _TRANSIENT.reset(token)


def is_differentiable(x: tf.Tensor | tf.TensorSpec) -> bool:
    return x.dtype.is_floating or x.dtype.is_complex


def filled(upstream: Sequence[Any], results: Tensors) -> Tensors:
    """A dense gradient for each differentiable result, of zeros if there is none."""
    return [
        tf.zeros_like(y) if g is None else tf.convert_to_tensor(g)
        for g, y in zip(upstream, results, strict=True)
        if is_differentiable(y)
    ]


def with_gradient(
    forward: Callable[..., Tensors],
    backward: Callable[[Tensors, Tensors], list[Any]],
    inputs: Tensors,
) -> Tensors:
    """Returns `forward(*inputs)`, with `backward` as its gradient.

    `backward` gets the inputs, and a gradient for each differentiable result.
    """
    is_transient = _TRANSIENT.get()
    if _marks.is_on():
        backward = functools.partial(_marks.call, backward)

    @tf.custom_gradient
    def call(*inputs: tf.Tensor) -> tuple[Tensors, Any]:
        results = list(forward(*inputs))

        def gradient(*upstream: Any) -> list[Any]:
            with transient(is_transient):
                return backward(list(inputs), filled(upstream, results))

        return results, gradient

    results = call(*inputs)
    if is_transient:
        _compat.localize_gradients([results[0].op])
    elif tf.is_symbolic_tensor(results[0]):
        _compat.tie_gradient_to_graphs(results[0].op)
    return results


def with_only_gradient(
    value: Callable[[Any], tf.Tensor],
    rule: Callable[[Any, tf.Tensor], Tensors],
    inputs: Tensors,
) -> tf.Tensor:
    """Returns `value(inputs)`, whose derivatives in both modes come from `rule` alone.

    In a graph, forward mode takes the tangents of `tf.custom_gradient` from the ops of
    the value. So those are hidden from it here, and the rule is recorded in their
    place. While forward mode transposes `rule` no new tape records, so `rule` must use
    none. It must read no tensor but its arguments: one of an outer graph would break
    the next derivative of the graph being traced.
    """
    inputs = list(map(tf.identity, inputs))
    with _compat.stop_recording():
        (y,) = with_gradient(
            lambda *xs: [value(list(map(tf.stop_gradient, xs)))],
            lambda xs, upstream: rule(xs, *upstream),
            inputs,
        )
    _compat.record_operation(
        "rule", [y], inputs, lambda g: rule(inputs, tf.convert_to_tensor(g))
    )
    return y
