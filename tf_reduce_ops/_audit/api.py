"""Opens and closes an audit."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tf_reduce_ops import _audit_mode
from tf_reduce_ops._audit import calls, traces
from tf_reduce_ops._audit.ledger import Ledger
from tf_reduce_ops._audit.report import Report
from tf_reduce_ops._patch import switch
from tf_reduce_ops._patch.targets import Target


class _Auditor(Ledger):
    def run(self, target: Target, original: Callable[..., Any], *arguments: Any) -> Any:
        return calls.run(self, target, original, *arguments)


@contextlib.contextmanager
def audit() -> Iterator[Report]:
    """Finds the places where TensorFlow's and Keras's own functions are wrong.

    In the block the program runs on stock's results, even if it is patched. Beside each
    call that `patch` covers, ours is computed from the same input, and the values and
    gradients are compared. That holds in every thread, in `tf.function` and under jit.
    A `tf.function` is traced anew. docs/audit.md has the thresholds and the limits.

    Yields:
      A report. `print(report)` gives a table, and `report.findings` a list that is
      sorted by harm. `report.checked` and `report.unchecked` say what was compared and
      what could not be, and `report.to_json()` holds all three.

    >>> with tro.audit() as report:
    ...     y = tf.math.l2_normalize([3e20, 4e20])
    >>> (finding,) = report.findings
    >>> print(y.numpy(), finding.cause, f"{finding.ours:.1f}")
    [0. 0.] overflow 0.8
    """
    traces.install_hooks()
    auditor = _Auditor()
    for outer in _audit_mode.ledgers[-1:]:
        outer.inner.append(auditor)
    with switch.intercepted(auditor):
        yield Report(auditor)
