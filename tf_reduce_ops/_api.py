"""The public names, and what importing the package registers."""

from tf_reduce_ops import (  # noqa: F401  (It registers rules.)
    _batching,
    _compat,
    _migrations,
)
from tf_reduce_ops._audit.api import audit
from tf_reduce_ops._families.channel_norms import batch_norm, group_norm
from tf_reduce_ops._families.clipping import clip_by_norm, l2_normalize
from tf_reduce_ops._families.cross_entropy import (
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits,
)
from tf_reduce_ops._families.distances import cdist, cosine_similarity
from tf_reduce_ops._families.embeddings import embedding_lookup_sparse
from tf_reduce_ops._families.exponentials import reduce_logsumexp
from tf_reduce_ops._families.extremes import argmax, argmin, reduce_max, reduce_min
from tf_reduce_ops._families.global_norms import clip_by_global_norm, global_norm
from tf_reduce_ops._families.linear_loss import linear_cross_entropy
from tf_reduce_ops._families.matrix_norms import norm
from tf_reduce_ops._families.moments import moments, reduce_std, reduce_variance
from tf_reduce_ops._families.normalizing import layer_norm, rms_norm
from tf_reduce_ops._families.norms import reduce_euclidean_norm, vector_norm
from tf_reduce_ops._families.products import reduce_prod
from tf_reduce_ops._families.scans import cumprod, cumsum, cumulative_logsumexp
from tf_reduce_ops._families.segments import (
    unsorted_segment_euclidean_norm,
    unsorted_segment_logsumexp,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_softmax,
    unsorted_segment_std,
    unsorted_segment_sum,
    unsorted_segment_variance,
)
from tf_reduce_ops._families.softmax import log_softmax, softmax
from tf_reduce_ops._families.sums import reduce_mean, reduce_sum
from tf_reduce_ops._families.weighted_moments import weighted_moments
from tf_reduce_ops._formulas import gradients as _gradients
from tf_reduce_ops._generic.reduce import reduce
from tf_reduce_ops._info import cpu_info
from tf_reduce_ops._inputs.sparse import stock_gradients as _stock_gradients  # noqa: F401
from tf_reduce_ops._patch.switch import is_patched, patch, patched, unpatch
from tf_reduce_ops._sparsify.api import pad_sparse, sparsify, to_dense
from tf_reduce_ops._stock import forms as _forms
from tf_reduce_ops._stock.switch import stock_ops

__all__ = [
    "argmax",
    "argmin",
    "audit",
    "batch_norm",
    "cdist",
    "clip_by_global_norm",
    "clip_by_norm",
    "cosine_similarity",
    "cpu_info",
    "cumprod",
    "cumsum",
    "cumulative_logsumexp",
    "embedding_lookup_sparse",
    "global_norm",
    "group_norm",
    "is_patched",
    "l2_normalize",
    "layer_norm",
    "linear_cross_entropy",
    "log_softmax",
    "moments",
    "norm",
    "pad_sparse",
    "patch",
    "patched",
    "reduce",
    "reduce_euclidean_norm",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "rms_norm",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "sparse_softmax_cross_entropy_with_logits",
    "sparsify",
    "stock_ops",
    "to_dense",
    "unpatch",
    "unsorted_segment_euclidean_norm",
    "unsorted_segment_logsumexp",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_softmax",
    "unsorted_segment_std",
    "unsorted_segment_sum",
    "unsorted_segment_variance",
    "vector_norm",
    "weighted_moments",
]

_gradients.check_complete()
_forms.register()
for _name in __all__:
    # These functions branch only on shapes and dtypes, so AutoGraph would only cost
    # time.
    _compat.skip_autograph(globals()[_name])
    # A pickle then names the function by its public path, wherever it is defined.
    globals()[_name].__module__ = __package__
