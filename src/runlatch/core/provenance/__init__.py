"""Where a call's targets came from, worked out from keyed digests alone.

Prompts, results and arguments are reduced to marks before any lock is taken. A run's `Memory`
keeps the marks, and traces the `Probe` of each proposed call through them.
"""

from runlatch.core.provenance.marks import mark_prompt, mark_result
from runlatch.core.provenance.memory import Memory, Origin, Source, Trace
from runlatch.core.provenance.probe import Probe, Prober

__all__ = ["Memory", "Origin", "Probe", "Prober", "Source", "Trace", "mark_prompt", "mark_result"]
