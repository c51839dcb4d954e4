"""Whether a challenger is better than its champion, while labels are still coming."""

from streamcm.analysis.compare.comparing import compare
from streamcm.analysis.compare.result import Comparison

__all__ = ["Comparison", "compare"]
