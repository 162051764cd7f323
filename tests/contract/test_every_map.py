"""Each forward map of the table, on operands that are drawn from its row.

A new map needs only an entry in `REFERENCES`. test_normalizing.py has the tighter
bounds and the hard inputs of the maps that it lists.
"""

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, maps, modes, oracle
from tensorflow.python.framework import op_def_registry

import tf_reduce_ops as tro
from tf_reduce_ops import _ops
from tf_reduce_ops._formulas.fused import Call


def batch_norm(input, epsilon, scale, offset):
    y = maps.standardized(input, epsilon, True)[0] * scale + offset
    return [y, input.mean(-1, keepdims=True), input.var(-1, keepdims=True)]


def group_norm(input, epsilon, scale, offset):
    groups = input.reshape(*input.shape[:-2], -1)
    unit = maps.standardized(groups, epsilon, True)[0].reshape(input.shape)
    return [unit * scale + offset]


def cross_entropy(input, labels, mask=True):
    return [-maps.total(labels * maps.log_shares(input, mask), mask)]


def sparse_cross_entropy(input, label_smoothing, labels):
    one_hot = np.arange(input.shape[-1]) == labels
    even = label_smoothing / input.shape[-1]
    return cross_entropy(input, one_hot * (1 - label_smoothing) + even)


# Each takes the op's operands but `axes`, by name and in long double, with the slices
# along the last axis. It returns the op's results, in which a per-slice result keeps
# that axis. An optional operand that the reference does not name is left out.
REFERENCES = {
    "layer_norm": lambda input, epsilon, scale, offset: [
        maps.standardized(input, epsilon, True)[0] * scale + offset
    ],
    "rms_norm": lambda input, epsilon, scale: [
        maps.standardized(input, epsilon, False)[0] * scale
    ],
    "softmax": lambda input, mask: [np.exp(maps.log_shares(input, mask))],
    "log_softmax": lambda input, mask: [maps.log_shares(input, mask)],
    "l2_normalize": lambda input, epsilon: [
        maps.limited(input, np.sqrt(epsilon), 1, 1 / np.sqrt(epsilon))
    ],
    "clip_by_norm": lambda input, clip_norm: [
        maps.limited(input, clip_norm, clip_norm, 1)
    ],
    "attention_softmax": lambda input, factor, mask: [
        np.exp(maps.log_shares(input * factor, mask))
    ],
    "rescale": lambda input, factor: [input * factor],
    "batch_norm": batch_norm,
    "group_norm": group_norm,
    "cross_entropy": cross_entropy,
    "sparse_cross_entropy": sparse_cross_entropy,
}
every_map = pytest.mark.parametrize("key", REFERENCES)
SHAPE = (5, 3, 19)
LAYOUTS = [(2,), (0,), (0, 2)]


class Case:
    """Operands for one map, with its reference results."""

    def __init__(self, rng, key, axes, dtype):
        self.op, self.reference = _ops.MAPS[key], REFERENCES[key]
        # A position in a slice needs that slice to lie along one axis.
        has_position = any(
            each.is_integer and each.role == "per_slice" for each in self.op.operands
        )
        self.axes = axes = axes[-1:] if has_position else axes
        self.rows = [row for row in self.op.results if not row.is_saved]
        self.kept = [1 if a in axes else n for a, n in enumerate(SHAPE)]
        self.reduced = [SHAPE[a] for a in axes]
        code = self.reference.__code__
        taken = code.co_varnames[: code.co_argcount]
        types = {a.name: a.type for a in op_def_registry.get(self.op.type).input_arg}
        self.roles = {each.name: each.role for each in self.op.operands}
        self.operands = {
            each.name: self._draw(rng, each, dtype, types[each.name])
            for each in self.op.operands
            if each.name in taken
        }

    def _draw(self, rng, operand, dtype, fixed_type):
        dtype = tf.as_dtype(fixed_type or (tf.int32 if operand.is_integer else dtype))
        if operand.role == "parameter":
            return 0.125
        if operand.role == "mask":
            return rng.random(SHAPE) < 0.8
        if operand.role != "per_slice":
            shape = SHAPE if operand.role == "element" else self.reduced
            x = oracle.sample(rng, shape, dtype.name)
            return abs(x) if operand.name == "labels" else x
        # An integer will do as a count or as a position in its slice.
        high = np.prod(self.reduced) if operand.is_integer else 6
        return rng.uniform(0.5, high, self.kept).astype(dtype.as_numpy_dtype)

    def call(self, operands):
        return Call.of(
            self.op, dict.fromkeys(self.roles) | operands | {"axes": self.axes}
        )

    def _as_slices(self, name, value):
        role = self.roles[name]
        if role == "parameter":
            return oracle.LONG(value)
        if role == "per_position":
            return oracle.widen(value).ravel()
        value = oracle.slices(value, self.axes)
        return value if value.dtype.kind in "bi" else oracle.widen(value)

    def want(self, operands):
        sliced = {name: self._as_slices(name, x) for name, x in operands.items()}
        with np.errstate(all="ignore"):
            return self.reference(**sliced)

    def check(self, results, operands=None, ulps=None):
        wanted = self.want(operands or self.operands)
        for row, got, want in zip(
            self.rows, results[: len(self.rows)], wanted, strict=True
        ):
            assert list(got.shape) == (
                list(SHAPE) if row.role == "element" else self.kept
            )
            got = oracle.slices(np.asarray(got), self.axes)
            if row.is_integer:
                expect.equal(got, want, label=row.name)
                continue
            sizes = np.where(np.isfinite(want), abs(want), 0)
            scale = sizes.max(-1 if row.role == "element" else None, keepdims=True)
            oracle.assert_close(
                got, want, ulps or maps.bound(got.dtype), row.name, scale=scale
            )


def test_every_forward_map_has_a_reference():
    assert set(REFERENCES) == {key for key in _ops.MAPS if "_grad" not in key}


@every_map
@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_each_kernel(rng, key, dtype, kernel_mode):
    for axes in LAYOUTS:
        case = Case(rng, key, axes, dtype)
        case.check(
            modes.run(
                kernel_mode, lambda x, case=case: case.call(x).run(), case.operands
            )
        )


@every_map
@pytest.mark.parametrize("axes", LAYOUTS)
def test_the_formula(rng, key, axes):
    case = Case(rng, key, axes, "float32")
    case.check(modes.run("eager", lambda x: case.call(x).run_plainly(), case.operands))


@every_map
def test_the_form_for_export(rng, key):
    case = Case(rng, key, (0, 2), "float32")
    operands = tf.nest.map_structure(modes.to_tensor, case.operands)
    with tro.stock_ops():
        traced = tf.function(lambda x: case.call(x).run()).get_concrete_function(
            operands
        )
    assert not any(op.type in _ops.ROWS for op in traced.graph.get_operations())
    case.check(traced(operands), ulps=16)


@every_map
def test_batching(rng, key):
    cases = [Case(rng, key, (0,), "float32") for _ in range(3)]
    first = cases[0]
    shared = tf.nest.map_structure(modes.to_tensor, first.operands)
    stacked = {
        name: tf.stack([case.operands[name] for case in cases])
        for name in shared
        if first.roles[name] in ("element", "per_slice", "mask")
    }
    results = tf.vectorized_map(
        lambda own: first.call(shared | own).run(),
        stacked,
        fallback_to_while_loop=False,
    )
    for i, case in enumerate(cases):
        own = {name: case.operands[name] for name in stacked}
        first.check([y[i] for y in results], first.operands | own)


@every_map
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_gradients_match_differences_of_the_reference(rng, key, mode):
    case = Case(rng, key, (0, 2), "float64")
    names = list(
        case.call(tf.nest.map_structure(modes.to_tensor, case.operands)).arrays()
    )
    # Each finite result gets a random weight, and each other one none.
    weights = [
        np.where(np.isfinite(y), rng.standard_normal(y.shape), 0)
        for y in case.want(case.operands)
    ]

    def gradients(operands):
        def loss(*arrays):
            results = case.call(operands | dict(zip(names, arrays, strict=True))).run()
            order = [*(a for a in range(3) if a not in case.axes), *case.axes]
            rows = [
                tf.reshape(tf.transpose(y, order), w.shape)
                for y, w in zip(results, weights, strict=False)
            ]
            return tf.add_n(
                [
                    tf.reduce_sum(tf.math.multiply_no_nan(y, w))
                    for y, w in zip(rows, weights, strict=True)
                    if y.dtype.is_floating
                ]
            )

        return derivatives.pulled_back(loss, [operands[n] for n in names], None)[1]

    def reference_loss(name, value):
        results = case.want(case.operands | {name: value})
        return sum(
            (np.where(w == 0, 0, y) * w).sum()
            for y, w in zip(results, weights, strict=True)
        )

    for name, got in zip(names, modes.run(mode, gradients, case.operands), strict=True):
        x = oracle.widen(case.operands[name])
        v = rng.standard_normal(x.shape)
        want = derivatives.along(
            lambda x, name=name: reference_loss(name, x), x, v, 1e-7
        )
        expect.close((got * v).sum(), float(want), 1e-8, 1e-9, label=name)


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("shape", [(5, 19), (3, 4100), (40, 3), (3, 70, 21)])
def test_a_result_may_overwrite_its_input(rng, shape, dtype):
    """In a graph, a map takes the buffer of an input that nothing else reads."""

    def fn(x, g):
        x, g = -x, -g
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tro.batch_norm(x, axis=1)[0]
        return tro.layer_norm(tro.softmax(tape.gradient(y, x, g), 1), axis=1)

    x, g = (tf.constant(oracle.sample(rng, shape, dtype)) for _ in "xg")
    assert np.array_equal(tf.function(fn)(x, g), fn(x, g))
