"""A run that feeds provenance in the engine's order."""

from runlatch.core.provenance import Memory, Prober, Source, Trace, mark_prompt, mark_result
from runlatch.core.rulebook import Tool

KEY = bytes(range(32))
TOOLS = {
    "read": Tool(effect="read"),
    "search": Tool(effect="read"),
    "directory": Tool(effect="read", trusted=True),
    "tickets": Tool(effect="read", trusted=True, outsider_fields=("reporter", "body")),
    "page": Tool(effect="read", outsider_fields=("*",)),
    "chat": Tool(effect="read", shares_links=True),
    "vault": Tool(effect="read", trusted=True, labels=("sensitive",)),
    "fetch": Tool(effect="read", targets=("url",), labels=("external",)),
    "note": Tool(),
    "send": Tool(targets=("to", "guests[].email"), labels=("external",)),
    "pay": Tool(targets=("to",)),
    "tweet": Tool(labels=("external",)),
    "event": Tool(titles=("title",)),
    "delete": Tool(targets=("id",), asked_by=("delete", "cancel", "remove")),
}
FREE_TEXT = "The printer on the second floor has been jammed again since early this morning."


class Run:
    def __init__(self, trusted_targets=()):
        self.memory, self.seq, self.trusted_targets = Memory(), 0, trusted_targets

    def _add(self, kind, marks, tool="", labels=()):
        self.memory.add(Source(kind, self.seq, tool, labels), marks)

    def _probe(self, tool, arguments):
        prober = Prober(KEY, TOOLS[tool], tool, self.trusted_targets)
        return prober.probe(arguments, TOOLS[tool].labels, True)

    def prompt(self, text):
        self.seq += 1
        self._add("prompt", mark_prompt(KEY, text))

    def observe(self, text=FREE_TEXT):
        self.seq += 1
        self._add("untrusted", mark_result(KEY, None, text))

    def call(self, tool, result=None, **arguments):
        """Admits and completes a call, and returns its record number."""
        self.seq += 1
        spec = TOOLS[tool]
        if probe := self._probe(tool, arguments):
            self._add("written", probe.written, tool)
        self._add(
            "trusted" if spec.trusted else "untrusted", mark_result(KEY, spec, result), tool, spec.labels
        )
        return self.seq

    def approve(self, tool, **arguments):
        self._add("approved", self._probe(tool, arguments).targets, tool)

    def trace(self, tool, **arguments):
        probe = self._probe(tool, arguments)
        return self.memory.trace(probe) if probe and probe.needs_memory else Trace()

    def held(self, tool, **arguments):
        return self.trace(tool, **arguments).provenance != "trusted"
