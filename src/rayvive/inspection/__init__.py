"""Report what a saved agent is, what is missing to load it, and what to run next.

Start with `summary.inspect`, which is `rayvive.inspect`.
"""

from rayvive.inspection.summary import Inspection, PolicyInspection, inspect, summarize

__all__ = ["Inspection", "PolicyInspection", "inspect", "summarize"]
