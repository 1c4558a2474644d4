"""A real store that fails on command."""

from runlatch.core.errors import Unavailable

MARKER = "zebra7731marker"


class FaultyStore:
    """`fault` strikes the next step once: `before` or `after` its commit, or at its `flush`."""

    def __init__(self, store):
        self.real, self.fault, self.struck = store, None, False

    def __getattr__(self, name):
        return getattr(self.real, name)

    def strike(self, when):
        if self.fault == when:
            self.fault, self.struck = None, True
            raise Unavailable(f"A fault struck at {when}.")

    def begin(self, *arguments):
        return FaultyTransaction(self, self.real.begin(*arguments))

    def append(self, statement, check_file):
        assert MARKER not in repr(statement), "a payload was about to be stored"
        self.strike("before")
        return self.real.append(statement, check_file)

    def flush(self):
        self.strike("flush")
        self.real.flush()


class FaultyTransaction:
    def __init__(self, store, real):
        self._store, self._real = store, real

    def __getattr__(self, name):
        return getattr(self._real, name)

    def commit(self, writes, durable):
        assert MARKER not in repr(writes), "a payload was about to be stored"
        self._store.strike("before")
        self._real.commit(writes, durable)
        self._store.strike("after")
