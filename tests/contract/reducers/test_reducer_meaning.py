"""tro.reduce keeps the meaning of the reducer, or says that it cannot."""

import gc
import os

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes, reducers
from support.derivatives import gradient
from tensorflow.python.framework.func_graph import FuncGraph

import tf_reduce_ops as tro
from tf_reduce_ops._generic import reduce as reduce_module

every_order = pytest.mark.parametrize("order", ["tree", "sequential", "any"])
every_mode = pytest.mark.parametrize("mode", ["eager", "graph", "jit", *modes.GPU])
X = np.float32([1, 2, 3])


def reduction(reducer, order, init=0.0, axis=None):
    return lambda x: tro.reduce(x, init, reducer, axis, order=order)


@pytest.mark.sampled(7)
@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_REDUCERS", 24))))
def test_random_reducers_equal_a_plain_loop(seed):
    reducers.check(seed)


@every_order
@every_mode
def test_a_custom_gradient_is_kept(order, mode):
    fn = reduction(lambda a, b: reducers.straight_through(a + b), order)
    expect.equal(modes.run(mode, gradient(fn), X), [1, 1, 1])


def test_a_custom_gradient_is_kept_in_the_second_derivative():
    def reducer(a, b):
        return tf.sin(reducers.straight_through(a + b))

    def second(reduce):
        return gradient(lambda x: gradient(reduce)(x) ** 2)

    x = np.float64([[0.3, 0.8, 0.4]])
    zero = np.float64(0)
    got = modes.run("graph", second(reduction(reducer, "tree", zero, 1)), x)
    loop = second(lambda x: reducers.plain_loop(reducer, x, zero, "tree"))
    expect.close(got, modes.run("eager", loop, x), 1e-13)


def test_a_custom_gradient_that_fails_matters_only_when_it_is_used():
    @tf.custom_gradient
    def broken(x):
        return x, lambda g: 1 / 0

    fn = reduction(lambda a, b: broken(a + b), "tree")
    assert fn(X) == 6
    with pytest.raises(LookupError, match=r"custom gradient.*ZeroDivisionError"):
        gradient(fn)(tf.constant(X))


@every_order
@every_mode
def test_a_variable_that_is_read_in_two_ways(order, mode):
    t = tf.Variable([2.0, 3.0])

    def fn(x):
        def reducer(a, b):
            return a + b + t[1] + tf.gather(t, tf.cast(b > 99, tf.int32))

        with tf.GradientTape() as tape:
            y = tro.reduce(x, 0.0, reducer, order=order)
        return tf.convert_to_tensor(tape.gradient(y, t))

    expect.equal(modes.run(mode, fn, np.ones(3, "f4")), [3, 3])


@every_order
@every_mode
@pytest.mark.parametrize("known", [True, False])
def test_the_gradient_for_no_rows(order, mode, known):
    spec = tf.TensorSpec([0 if known else None, 3])
    fn = gradient(reduction(tf.add, order, axis=1))
    got = modes.run(mode, fn, np.zeros((0, 3), "f4"), input_signature=[spec])
    assert got.shape == (0, 3)


@every_order
@every_mode
def test_nan_passes_through_extremes(order, mode):
    def fn(x):
        return [reduction(op, order)(x) for op in (tf.maximum, tf.minimum)]

    for length in (3,) if order == "sequential" else (3, 1 << 16):
        x = np.resize(X, length)
        x[1] = np.nan
        assert np.isnan(modes.run(mode, fn, x)).all()


@every_order
@every_mode
@pytest.mark.parametrize(
    ("effect", "name"),
    [
        (lambda v, a: v.assign_add(1.0), "AssignAddVariableOp"),
        (lambda v, a: tf.function(lambda: v.assign(a))(), "AssignVariableOp"),
        (lambda v, a: tf.cond(a > 0, lambda: v.assign(a), lambda: a), "AssignVariable"),
        (lambda v, a: tf.random.uniform([]), "RandomUniform"),
        (lambda v, a: tf.py_function(abs, [a], a.dtype), "tf.py_function"),
        (lambda v, a: tf.numpy_function(abs, [a], a.dtype), "tf.numpy_function"),
    ],
)
def test_an_effect_is_refused_by_name(effect, name, order, mode):
    v = tf.Variable(0.0)

    def reducer(a, b):
        effect(v, a)
        return a + b

    with pytest.raises(TypeError, match=name):
        modes.run(mode, reduction(reducer, order), X)
    assert v == 0


@every_order
@every_mode
@pytest.mark.parametrize(
    "check",
    [
        lambda b: tf.debugging.assert_positive(b, message="too small"),
        lambda b: tf.Assert(b > 0, ["too small"]),
    ],
)
def test_an_assertion_runs_or_warns(check, order, mode):
    def reducer(a, b):
        check(b)
        return a + b

    fn = reduction(reducer, order)
    if "jit" in mode:
        with pytest.warns(UserWarning, match="cannot run the assertion.*too small"):
            assert modes.run(mode, fn, -X) == -6
        return
    assert modes.run(mode, fn, X) == 6
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        modes.run(mode, fn, -X)


def test_a_print_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="tf.print"):
        assert tro.reduce(X, 0.0, lambda a, b: (tf.print(a), a + b)[1]) == 6


@every_order
@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_numpy_function_runs_for_each_pair(order, mode):
    counter = iter(range(1, 99))

    def reducer(a, b):
        ticket = tf.numpy_function(lambda: np.float32(next(counter)), [], a.dtype)
        return tf.numpy_function(lambda a, b, c: a + b + c, [a, b, ticket], a.dtype)

    fn = modes.function(mode, reduction(reducer, order))
    assert fn(tf.constant(X)) == 6 + (1 + 2 + 3)
    gc.collect()
    assert fn(tf.constant(X)) == 6 + (4 + 5 + 6)


@every_order
def test_new_values_do_not_recompile_the_gradient(order, rng):
    def fn(x, table, k):
        return tro.reduce(x, 1.0, lambda a, b: a * b * table[k], 1, order=order)

    compiled = modes.function("jit", gradient(fn))
    texts = {
        compiled.experimental_get_compiler_ir(
            tf.constant(rng.random((4, 20), "f4")), tf.constant(X * k), tf.constant(k)
        )("hlo_no_metadata")
        for k in range(2)
    }
    assert len(texts) == 1


@pytest.mark.sampled(3)
@pytest.mark.parametrize("order", ["any", "sequential"])
@pytest.mark.parametrize("mode", ["graph", "jit"])
def test_forward_mode_and_jacobian(order, mode):
    fn = reduction(tf.multiply, order, 1.0, 1)

    def derive(x):
        with tf.autodiff.ForwardAccumulator(x, x) as forward:
            y = fn(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            z = fn(x)
        return forward.jvp(y), tape.jacobian(z, x)

    tangent, jacobian = modes.run(mode, derive, np.float32([[2, 3], [5, 7]]))
    expect.equal(tangent, [12, 70])
    expect.equal(jacobian, [[[3, 2], [0, 0]], [[0, 0], [7, 5]]])


def test_second_derivatives_of_any_order(rng):
    fn = reduction(tf.multiply, "any", np.float64(1))
    derivatives.check(lambda *a: modes.run("graph", *a), fn, rng.random(3), rng)


def test_each_limit_is_named():
    def product(order):
        return reduction(tf.multiply, order, 1.0)

    with pytest.raises(TypeError, match="no forward-over-reverse"):
        modes.run("graph", derivatives.all_orders(product("sequential")), X, X)
    for order in ("tree", "any"):
        fn = product(order)
        with pytest.raises(tf.errors.OpError, match="only_order_sequential_reduces"):
            modes.run("jit", lambda x, fn=fn: fn(x[x > 1]), X)
    batched = gradient(lambda x: tf.vectorized_map(product("sequential"), x))
    with pytest.raises(LookupError, match=r"inside tf\.vectorized_map"):
        modes.run("jit", batched, np.ones((2, 3), "f4"))


@pytest.mark.slow
def test_eager_traces_are_bounded():
    def graphs_after(lengths):
        for n in lengths:
            tro.reduce(tf.ones(n), 0.0, reducer, order="sequential")
        gc.collect()
        return sum(isinstance(x, FuncGraph) for x in gc.get_objects())

    def reducer(a, b):
        return reducers.straight_through(a) + b

    limit = reduce_module._EAGER_TRACES
    full = graphs_after(range(1, limit + 3))
    assert graphs_after(range(100, 110)) <= full + 3


@pytest.mark.parametrize("order", ["tree", "sequential"])
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_an_index_beside_a_range(order, mode):
    table = tf.reshape(tf.range(24), [2, 3, 4])

    def reducer(a, b):
        i = b % 2
        picks = (
            table[i, 1:][0, 0],
            table[i, 0, ::-1][0],
            table[1:, ..., None, -i][0, 2, 0],
        )
        return a + b + sum(picks)

    x = np.int32([1, 0, 1])
    want = reducers.plain_loop(reducer, x[None], np.int32(0), order)[0]
    expect.equal(modes.run(mode, reduction(reducer, order, 0), x), want)


@pytest.mark.parametrize("order", ["tree", "sequential"])
def test_a_custom_gradient_of_a_captured_value_sees_each_pair(order):
    @tf.custom_gradient
    def clipped(w):
        return tf.identity(w), lambda g: tf.clip_by_value(g, -1, 1)

    def total(w):
        fn = reduction(lambda a, b: a + b * clipped(w * 1), order)
        return fn(tf.constant([1.0, 2, 3, 4, 5]))

    expect.equal(gradient(total)(tf.constant(2.0)), 5)


def test_checks_run_where_a_loop_would_run_them():
    def checked(a, b):
        tf.debugging.check_numerics(b, "bad element")
        return a + b

    with pytest.raises(tf.errors.InvalidArgumentError, match="bad element"):
        tro.reduce([1, np.nan, 2], 0.0, checked)

    @tf.custom_gradient
    def negative_only(v):
        def backward(g):
            tf.debugging.assert_less(v, 0.0, "only backward")
            return g

        return tf.identity(v), backward

    fn = reduction(lambda a, b: a + negative_only(b), "tree")
    expect.equal(fn(tf.constant([1.0, 2])), 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="only backward"):
        gradient(fn)(tf.constant([1.0, 2]))


def test_a_gradient_taken_outside_jit_is_not_reused_under_it():
    def fn(x, table):
        def reducer(a, b):
            return a + b * tf.slice(table, [tf.cast(b > 1, tf.int32)], [1])[0]

        return tro.reduce(x, 0.0, reducer, 1, order="sequential")

    x, table = np.float32([[0.5, 2, 3]]), np.float32([7, 11])
    for mode in ("graph", "jit"):
        expect.equal(modes.run(mode, gradient(fn), x, table), [[7, 11, 11]])
