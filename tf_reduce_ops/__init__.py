"""Range-safe, accurate, fast reductions for TensorFlow, in eager mode and under XLA.

Importing this package also gives `tf.math.reduce_euclidean_norm` its XLA kernel.
"""

from tf_reduce_ops import _startup

__version__ = "0.1.0"

if _startup.should_load(__path__[0]):
    from tf_reduce_ops._api import *  # noqa: F403
    from tf_reduce_ops._api import __all__ as __all__
