"""Turning the patch on and off, and what it reaches."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes
from tensorflow.python.util import tf_export

import tf_reduce_ops as tro
from tf_reduce_ops import __main__ as command_line
from tf_reduce_ops._patch.hosts import tensorflow_functions

HALF = np.float16([300, 400])
# Stock's norm of these overflows in every release. That of HALF is right from 2.23 on.
HUGE, HUGE_NORM = np.float32([3 * 2.0**70, 4 * 2.0**70]), 5 * 2.0**70


@pytest.fixture(autouse=True)
def _unpatched_afterwards():
    yield
    tro.unpatch()


def is_patched():
    return bool(tf.norm(HUGE) == HUGE_NORM)


def public_functions():
    """Each function that we replace, by every name that TensorFlow gives it."""
    found = {}
    for target in tensorflow_functions.targets():
        function = inspect.unwrap(getattr(target.owner, target.attribute))
        for root, names in [
            ("tf", tf_export.get_v2_names(function)),
            ("tf.compat.v2", tf_export.get_v2_names(function)),
            ("tf.compat.v1", tf_export.get_v1_names(function)),
        ]:
            found |= {f"{root}.{name}": eval(f"{root}.{name}") for name in names}
    return found


def test_every_alias_is_replaced_and_restored():
    before = public_functions()
    assert {"tf.linalg.l2_normalize", "tf.compat.v1.global_norm"} <= before.keys()
    with tro.patched():
        for name, function in public_functions().items():
            assert function.__wrapped__ is before[name], name
            assert function is not before[name], name
    assert public_functions() == before


def test_patching_twice_nesting_and_undoing():
    tro.unpatch()
    with tro.patched():
        with tro.patched():
            assert is_patched()
        assert is_patched()
    assert not is_patched()
    tro.patch()
    tro.patch()
    with tro.patched():
        kept = tf.norm
    assert is_patched()
    with tro.patched():
        tro.unpatch()
        assert not is_patched()
    assert not is_patched()
    assert kept(HUGE) == np.inf


def test_an_error_ends_the_block():
    with pytest.raises(KeyError), tro.patched():
        raise KeyError
    assert not is_patched()


def test_a_later_wrapper_of_someone_else_is_left_in_place(monkeypatch):
    monkeypatch.setattr(tf, "norm", tf.norm)  # Restores it afterwards.
    with tro.patched():
        inner = tf.norm
        tf.norm = theirs = lambda x: inner(x)
    assert tf.norm is theirs
    assert not is_patched()


def test_a_traced_function_follows_the_patch():
    norm = tf.function(lambda x: tf.norm(x))
    assert norm(HUGE) == np.inf
    with tro.patched():
        assert norm(HUGE) == HUGE_NORM
    assert norm(HUGE) == np.inf


def test_the_gradient_of_the_euclidean_norm(mode):
    gradient = derivatives.gradient(lambda x: tf.math.reduce_euclidean_norm(x))
    x = np.float32([[3e19, 4e19], [0, 0]])
    with tro.patched():
        got = [modes.run(mode, gradient, row) for row in x]
    expect.close(got, [[0.6, 0.8], [0, 0]], 1e-6)


def test_repeated_rows_cannot_pass_the_limit():
    rows = tf.IndexedSlices(
        tf.ones([4, 2]), tf.constant([1, 1, 1, 0]), tf.constant([3, 2])
    )
    with tro.patched():
        results = tf.clip_by_norm(rows, 0.1), tf.clip_by_global_norm([rows], 0.1)[0][0]
    for clipped in results:
        expect.close(np.linalg.norm(tf.convert_to_tensor(clipped)), 0.1, 1e-6)


def test_dispatch_on_other_types_goes_on():
    class Doubled(tf.experimental.ExtensionType):
        __name__ = "tests.Doubled"
        half: tf.Tensor

    with tro.patched():

        @tf.experimental.dispatch_for_api(tf.math.reduce_std)
        def _std(input_tensor: Doubled, axis=None, keepdims=False, name=None):
            return 2 * tf.math.reduce_std(input_tensor.half)

        assert tf.math.reduce_std(Doubled(HALF)) == 100
        ragged = tf.ragged.constant([[1.0, 3.0], [5.0]])
        expect.equal(tf.math.reduce_variance(ragged, 1), [1, 0])
        sparse_std = tro.sparsify(lambda x: tf.math.reduce_std(x))
        assert sparse_std(tf.sparse.eye(2)) == 0.5
    tf.experimental.unregister_dispatch_for(_std)


@pytest.mark.slow
def test_run_behaves_as_python_does(tmp_path):
    (tmp_path / "beside.py").write_text("STATUS = 3")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, beside, tensorflow as tf, tensorflow.compat.v1 as v1\n"
        "from tensorflow.linalg import norm\n"
        "tf.config.threading.set_intra_op_parallelism_threads(1)\n"
        f"x = tf.constant({HUGE.tolist()})\n"
        "print(__name__, sys.argv[1:], float(norm(x)), float(v1.norm(x)))\n"
        "sys.exit(beside.STATUS)"
    )
    command = [
        sys.executable,
        "-m",
        "tf_reduce_ops",
        "run",
        script,
        "--help",
        "--",
        "a",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    want = f"__main__ ['--help', '--', 'a'] {HUGE_NORM} {HUGE_NORM}\n"
    assert done.stdout == want, done.stderr
    assert done.returncode == 3


def test_run_names_a_missing_script(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tf_reduce_ops", "run", "absent.py"])
    with pytest.raises(SystemExit):
        command_line.main()
    assert "there is no script absent.py" in capsys.readouterr().err


def test_info_lists_what_is_patched(capsys):
    command_line.info()
    listed = capsys.readouterr().out
    for name in ("tf.norm", "keras.layers.LayerNormalization", "global_clipnorm"):
        assert name in listed
    assert not is_patched()


def test_a_negative_global_limit_turns_clipping_off_as_in_stock():
    with tro.patched():
        (clipped,), _ = tf.clip_by_global_norm([HALF], tf.constant(-1, tf.float16))
    expect.equal(clipped, HALF)


def test_slices_whose_indices_are_a_matrix_go_to_the_original():
    rows = tf.IndexedSlices(tf.ones([2, 2, 1]), tf.constant([[0, 1], [2, 3]]))
    with tro.patched():
        assert tf.linalg.global_norm([rows]) == 2


def test_results_that_have_a_default_name_keep_it():
    def names():
        with tf.Graph().as_default():
            x = tf.ones([2, 2])
            functions = [tf.nn.softmax, tf.nn.log_softmax, tf.math.l2_normalize]
            return [fn(x).name for fn in functions] + [tf.clip_by_norm(x, 1.0).name]

    want = names()
    with tro.patched():
        assert names() == want
