"""TensorFlow's private modules, and what differs between its versions."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.autograph.impl import api as _autograph
from tensorflow.python.distribute import device_util, mirrored_run, sharded_variable
from tensorflow.python.eager import context as _context
from tensorflow.python.eager import forwardprop_util
from tensorflow.python.eager import record as _record
from tensorflow.python.eager.polymorphic_function import function_context
from tensorflow.python.framework import (
    auto_control_deps_utils,
    convert_to_constants,
    op_def_registry,
    weak_tensor,
)
from tensorflow.python.framework import ops as _ops
from tensorflow.python.ops import (
    control_flow_util,
    control_flow_util_v2,
    resource_variable_ops,
    script_ops,
    variables,
)
from tensorflow.python.ops.parallel_for import pfor as _pfor
from tensorflow.python.saved_model import function_deserialization
from tensorflow.python.util import dispatch, nest, tf_stack

PforInput = Any
CompositeTensor: Any = tf.__internal__.CompositeTensor
WeakTensor: Any = weak_tensor.WeakTensor
convert_to_tensor = _ops.convert_to_tensor
"""`tf.convert_to_tensor` without dispatch, which legacy Keras turns into a layer."""
op_def = op_def_registry.get
stop_recording = _record.stop_recording
record_operation = _record.record_operation
is_any_tape_active = _record.could_possibly_record
is_any_watched = _record.should_record_backprop
stacked = _pfor.wrap
create_op = _pfor._create_op
"""Adds an op to the graph being traced, and records it on the active tapes."""
variadic_reduce = gen_xla_ops.xla_variadic_reduce_v2
update_slice = gen_xla_ops.xla_dynamic_update_slice
optimization_barrier = gen_xla_ops.xla_optimization_barrier
svd = gen_xla_ops.xla_svd
gradient_of = _ops.get_gradient_function
variable_shape = resource_variable_ops.variable_shape
PLAIN_VARIABLES = (
    resource_variable_ops.ResourceVariable,
    resource_variable_ops.UninitializedVariable,
)
"""The types of variable that are one buffer. The second is that of a loaded model."""
SHARDED_VARIABLES = (sharded_variable.ShardedVariable, variables.PartitionedVariable)
SEGMENT_OPS = {
    kind: getattr(tf.math, f"unsorted_segment_{kind}")
    for kind in ("sum", "prod", "max", "min")
}
cumsum, cumprod, argmax = tf.math.cumsum, tf.math.cumprod, tf.math.argmax
"""These and `SEGMENT_OPS` are TensorFlow's own, bound before any patch."""
variable_accessed = resource_variable_ops.variable_accessed
skip_autograph = _autograph.autograph_artifact
"""Marks a function for AutoGraph to call as it is, at no cost to eager calls."""


def register_batching_rule(op_type: str, rule: Callable[[PforInput], Any]) -> None:
    """Teaches `tf.vectorized_map` an op, unless it has a rule for it."""
    if op_type not in _pfor._pfor_converter_registry:
        _pfor.RegisterPFor(op_type)(rule)


def has_gradient(op_type: str) -> bool:
    return op_type in _ops._gradient_registry.list()


def register_gradient(op_type: str, rule: Callable[..., Any]) -> None:
    """Gives one of TensorFlow's ops a gradient, unless it has one."""
    if not has_gradient(op_type):
        tf.RegisterGradient(op_type)(rule)


def register_variable_reader(op_type: str, when_frozen: str) -> None:
    """Says that an op only reads its variable, and which op takes a constant."""
    auto_control_deps_utils.register_read_only_resource_op(op_type)
    convert = convert_to_constants._Node.convert_variable_to_constant

    def convert_or_rename(node: Any, *args: Any) -> None:
        if node.node.op != op_type:
            return convert(node, *args)
        node.converted_self().node.op = when_frozen

    convert_to_constants._Node.convert_variable_to_constant = convert_or_rename


def key_traces_by(state: Callable[[], Hashable]) -> None:
    """Adds `state()`, when truthy, to the key of every `tf.function`'s trace cache."""
    make = function_context.make_function_context

    def make_with_state(*args: Any, **kwargs: Any) -> Any:
        key, mark = make(*args, **kwargs), state()
        return key._replace(context=(key.context, mark)) if mark else key

    function_context.make_function_context = make_with_state


def inspect_added_functions(inspect: Callable[[Any], None]) -> None:
    """Calls `inspect` on each function that is added to a graph, to call or to save."""
    add = _ops.Graph._add_function

    def inspect_and_add(graph: tf.Graph, function: Any) -> None:
        inspect(function)
        add(graph, function)

    _ops.Graph._add_function = inspect_and_add


def pass_to_replica_threads(name: str, value: Callable[[], Any]) -> None:
    """Gives an attribute to each thread that a strategy starts to trace a replica.

    `value` is called in the thread that starts it.
    """
    kind = mirrored_run._MirroredReplicaThread
    initialize = kind.__init__

    @functools.wraps(initialize)
    def initialize_and_set(thread: Any, *args: Any, **kwargs: Any) -> None:
        initialize(thread, *args, **kwargs)
        setattr(thread, name, value())

    kind.__init__ = initialize_and_set


def share_dispatch(api: Callable[..., Any], stand_in: Callable[..., Any]) -> None:
    """Lets `tf.experimental.dispatch_for_api` take `stand_in` to mean `api`."""
    signatures = dispatch._TYPE_BASED_DISPATCH_SIGNATURES
    if api in signatures:
        signatures[stand_in] = signatures[api]


def called_graph(node: tf.Operation, attr: str) -> tf.Graph:
    """The body of the function that an attribute of a graph node names."""
    return control_flow_util_v2.get_func_graph(node, None, node.get_attr(attr).name)


def traced_graph(node: tf.Operation, attr: str) -> tf.Graph:
    """Like `called_graph`, but the original graph, to which custom gradients refer."""
    return node.graph._get_function(node.get_attr(attr).name).graph


def custom_gradient_name(node: tf.Operation) -> str | None:
    """For a node that `tf.custom_gradient` made, the name of its rule."""
    if node.type != "IdentityN":
        return None
    name = node.node_def.attr["_gradient_op_type"].s.decode()
    return name if name.startswith("CustomGradient") else None


def have_tangents(tensors: list[tf.Tensor]) -> bool:
    """Whether a `ForwardAccumulator` watches any of these."""
    return bool(forwardprop_util.pack_tangents(tensors)[1])


def localize_gradients(nodes: list[tf.Operation]) -> None:
    """Moves custom gradients onto their ops, in a graph that is never saved.

    TensorFlow's registry would keep them, and with them the graph, for good.
    """
    for op in nodes:
        if name := custom_gradient_name(op):
            op._gradient_function = gradient_of(op)
            _ops._gradient_registry._registry.pop(name, None)


def tie_gradient_to_graphs(node: tf.Operation) -> None:
    """Frees a node's custom gradient when the graphs being traced are freed.

    Saving and control flow look the gradient up by name, so TensorFlow's registry keeps
    a weak reference to it.
    """
    if name := custom_gradient_name(node):
        registry = _ops._gradient_registry._registry
        rule = registry[name]["type"]
        keep_with_graphs(rule)
        registry[name] = {"type": weakref.proxy(rule), "location": None}
        weakref.finalize(rule, registry.pop, name, None)


def callback_of(node: tf.Operation) -> Callable[..., Any]:
    """The Python function behind a `tf.numpy_function`."""
    return script_ops._py_funcs._funcs[node.get_attr("token").decode()]


def keep_callback(callback: Callable[..., Any]) -> None:
    """Keeps a `tf.numpy_function`'s callback alive with the graphs being traced."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function and graph.outer_graph.building_function:
        graph = graph.outer_graph
    kept = getattr(graph, "_py_funcs_used_in_graph", [])
    graph._py_funcs_used_in_graph = [*kept, callback]


def keep_with_graphs(value: Any) -> None:
    """Keeps a value alive as long as any of the graphs that are being traced."""
    graph = tf.compat.v1.get_default_graph()
    while True:
        graph._tf_reduce_ops_kept = getattr(graph, "_tf_reduce_ops_kept", [])
        graph._tf_reduce_ops_kept.append(value)
        if not (graph.building_function and graph.outer_graph.building_function):
            return
        graph = graph.outer_graph


def set_attr(node: tf.Operation, name: str, value: Any) -> None:
    node._set_attr(name, value)


def set_int_attr(node: tf.Operation, name: str, value: int) -> None:
    set_attr(node, name, tf.compat.v1.AttrValue(i=value))


def add_control_input(node: tf.Operation, source: tf.Operation) -> None:
    node._add_control_input(source)


def follow_autograph(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, converted by AutoGraph if the function being traced is."""
    if tf.executing_eagerly():
        return fn
    context = tf.__internal__.autograph.control_status_ctx()
    return tf.__internal__.autograph.tf_convert(fn, context, convert_by_default=False)


def tracing_for_xla() -> bool:
    return not tf.executing_eagerly() and control_flow_util.GraphOrParentsInXlaContext(
        tf.compat.v1.get_default_graph()
    )


def register_type_spec(name: str, spec: type) -> None:
    """Lets a SavedModel hold functions whose arguments have this kind of spec."""
    from tensorflow.python.framework import type_spec_registry

    type_spec_registry.register(name)(spec)


def tracing_a_branch() -> bool:
    graph = tf.compat.v1.get_default_graph()
    return isinstance(graph, control_flow_util_v2.CondBranchFuncGraph)


def at_bound(x: tf.Tensor) -> tf.Tensor:
    """Under XLA, extends axis 0 of `x` to its static bound, with undefined rows."""
    result = gen_xla_ops.xla_remove_dynamic_dimension_size(x, 0)
    return tf.ensure_shape(result, [None, *x.shape[1:]])


def loop_body(node: tf.Operation) -> tf.Graph:
    """The body of a loop, as its gradient will see it."""
    from tensorflow.python.ops import while_v2

    node._body_graph = while_v2._get_graph(node, "body", "_body_graph")
    return node._body_graph


def replace_loop_body(node: tf.Operation, body: tf.Graph) -> None:
    """Makes a change to `loop_body(node)` take effect."""
    body.name += "_checked"
    node._set_func_attr("body", control_flow_util_v2.create_new_tf_function(body))


def branch_graphs(node: tf.Operation) -> list[tf.Graph]:
    """The branches of a conditional, as its gradient will see them."""
    from tensorflow.python.ops import cond_v2

    branches = list(cond_v2.get_func_graphs(node))
    # Unless they are kept here, TensorFlow builds them anew from their definitions.
    numbered = [f"_branch_graph_{i}" for i in range(len(branches))]
    names = ["_true_graph", "_false_graph"] if node.type.endswith("If") else numbered
    for name, branch in zip(names, branches, strict=True):
        setattr(node, name, branch)
    return branches


def keep_loop_whole(node: tf.Operation) -> None:
    """Keeps a `While` op from being lowered to `Switch` and `Merge` nodes."""
    node._set_attr("_lower_using_switch_merge", tf.compat.v1.AttrValue(b=False))


def is_loop_body(graph: tf.Graph) -> bool:
    return isinstance(graph, control_flow_util_v2.WhileBodyFuncGraph)


def has_state(node: tf.Operation) -> bool:
    return node._is_stateful


def own_gradient(node: tf.Operation) -> Callable[..., Any] | None:
    """Returns the node's own gradient function, if it overrides its op type's."""
    return node._gradient_function


def set_own_gradient(node: tf.Operation, rule: Callable[..., Any] | None) -> None:
    node._gradient_function = rule


@contextlib.contextmanager
def replacing_captures(
    source: tf.Graph, replace: Callable[[tf.Tensor], tf.Tensor]
) -> Iterator[None]:
    """Has the graph being traced use `replace(x)` for each tensor x of `source`.

    `source` may have been rebuilt from its definition, so x is found by name.
    """
    graph = tf.compat.v1.get_default_graph()
    capture = graph.capture

    def replaced(x: tf.Tensor, *args: Any, **kwargs: Any) -> tf.Tensor:
        name = getattr(getattr(x, "graph", None), "name", None)
        if name is not None and f"{source.name}_".startswith(f"{name}_"):
            x = replace(source.get_tensor_by_name(x.name))
        return capture(x, *args, **kwargs)

    graph.capture = replaced
    try:
        yield
    finally:
        graph.capture = capture


def copy_node(node: tf.Operation, inputs: list[tf.Tensor]) -> tf.Operation:
    """The same op on other inputs, in the graph being traced."""
    graph = tf.compat.v1.get_default_graph()
    attrs = {name: x for name, x in node.node_def.attr.items() if name != "_class"}
    for attr in attrs.values():
        for name in filter(None, [f.name for f in (attr.func, *attr.list.func)]):
            owner = node.graph
            while owner._get_function(name) is None:
                owner = owner.outer_graph
            graph._add_function_recursive(owner._get_function(name))
    dtypes = [x.dtype for x in node.outputs]
    copy = graph._create_op_internal(
        node.type, inputs, dtypes, name=node.name, attrs=attrs
    )
    for x, original in zip(copy.outputs, node.outputs, strict=True):
        x.set_shape(original.shape)
    copy._gradient_function = node._gradient_function
    return copy


def convert_arguments_of_loaded_functions(convert: Callable[[Any, Any], Any]) -> None:
    """Passes each argument of a SavedModel's function through `convert(spec, x)`."""
    call = function_deserialization._call_concrete_function

    def converting(function: Any, inputs: Any) -> Any:
        specs = function.graph.structured_input_signature
        given = nest.flatten_up_to(specs, inputs)
        converted = list(map(convert, tf.nest.flatten(specs), given))
        return call(function, tf.nest.pack_sequence_as(specs, converted))

    function_deserialization._call_concrete_function = converting


def promotion_mode() -> Hashable:
    """False unless NumPy behaviour has changed how TensorFlow promotes dtypes."""
    mode = _ops.get_dtype_conversion_mode()
    return mode != _ops.PromoMode.OFF and mode


@contextlib.contextmanager
def off_the_record() -> Iterator[None]:
    """Ops in this block reach neither a tape nor the graph that is being traced."""
    with stop_recording(), contextlib.ExitStack() as stack:
        if not tf.executing_eagerly():
            stack.enter_context(tf.__internal__.FuncGraph("scratch").as_default())
        yield


def autograph_origins() -> Any:
    """Maps each (file, line) of the code that AutoGraph rewrote to its source."""
    mapper = tf_stack._source_mapper_stacks[tf_stack._get_thread_key()][-1]
    return mapper.get_effective_source_map()


def ops_with_overridden_gradients() -> Collection[str]:
    """The op types that an open `Graph.gradient_override_map` names."""
    return tf.compat.v1.get_default_graph()._gradient_override_map


def current_device() -> str:
    """The device scope that an op would get now. It may be empty or partial."""
    context = _context.context()
    if context.executing_eagerly():
        return context.device_name
    return device_util.current() or ""


def has_remote_workers() -> bool:
    """Whether this process has connected to a cluster, to run functions there."""
    return _context.context()._server_def is not None


def has_collective_workers() -> bool:
    return _context.context()._collective_ops_server_def is not None


def uses_dtensor() -> bool:
    api = sys.modules.get("tensorflow.dtensor.python.api")
    return getattr(api, "_dtensor_singleton", None) is not None


def pluggable_devices() -> list[tf.config.PhysicalDevice]:
    tf.config.list_physical_devices()  # This fills the list.
    return _context.context()._pluggable_devices


def edit_stored_graphs(edit: Callable[..., bool]) -> None:
    """Calls `edit` on the `GraphDef` of each SavedModel, meta graph or frozen graph.

    That is a copy of the graph, which `edit` may change. It says whether it replaced an
    op. For a meta graph, it also gets the collections.
    """
    from tensorflow.python.framework import graph_io, meta_graph
    from tensorflow.python.saved_model import save

    def edit_meta_graph(stored: Any) -> None:
        if edit(stored.graph_def, stored.collection_def):
            ops = meta_graph.stripped_op_list_for_graph(stored.graph_def)
            stored.meta_info_def.stripped_op_list.CopyFrom(ops)

    def after(owner: Any, name: str, then: Callable[[Any], Any]) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def call_and_edit(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            then(result)
            return result

        setattr(owner, name, call_and_edit)

    after(save, "_build_meta_graph", lambda result: edit_meta_graph(result[0]))
    after(meta_graph, "create_meta_graph_def", edit_meta_graph)
    after(convert_to_constants, "_replace_variables_by_constants", lambda r: edit(r[0]))

    write = graph_io.write_graph

    @functools.wraps(write)
    def write_graph(graph_or_graph_def: Any, *args: Any, **kwargs: Any) -> Any:
        graph = graph_or_graph_def
        if isinstance(graph, tf.Graph):
            graph = graph.as_graph_def()
        if isinstance(graph, tf.compat.v1.GraphDef):  # Any message can be written.
            edit(graph := copy.deepcopy(graph))
        return write(graph, *args, **kwargs)

    for owner in (graph_io, tf.io, tf.compat.v1.io, tf.compat.v1.train):
        owner.write_graph = write_graph


def wrap_lite_conversions(wrap: Callable[[Callable[..., Any]], Any]) -> None:
    """Wraps the method through which `convert` of each LiteRT converter passes."""
    if lite := sys.modules.get("tensorflow.lite.python.lite"):
        base = lite.TFLiteConverterBase
        base._convert_and_export_metrics = wrap(base._convert_and_export_metrics)
