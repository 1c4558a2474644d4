"""The Merkle tree of RFC 6962: its hashes, its proofs, and their checks as RFC 9162 gives them.

A *node* is the root of a perfect subtree, named by its level and its index on that level. A tree's
*frontier* is the fewest nodes that cover it, left to right.
"""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

HASH_SIZE = 32
EMPTY_ROOT = sha256().digest()

NodeAt = Callable[[int, int], bytes]


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def _parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def _root(nodes: Sequence[bytes]) -> bytes:
    root = nodes[-1] if nodes else EMPTY_ROOT
    for node in reversed(nodes[:-1]):
        root = _parent(node, root)
    return root


class Frontier:
    """Enough of a tree to append to it and to give its root."""

    def __init__(self, size: int = 0, nodes: Sequence[bytes] = ()) -> None:
        self.size, self.nodes = size, list(nodes)

    def append(self, leaf: bytes) -> list[bytes]:
        """Returns the nodes that the leaf completes, from its own hash upwards."""
        completed = [leaf_hash(leaf)]
        while self.size >> (len(completed) - 1) & 1:
            completed.append(_parent(self.nodes.pop(), completed[-1]))
        self.nodes.append(completed[-1])
        self.size += 1
        return completed

    def root(self) -> bytes:
        return _root(self.nodes)


def _cover(node_at: NodeAt, start: int, end: int) -> Iterator[bytes]:
    while start < end:
        level = (end - start).bit_length() - 1
        yield node_at(level, start >> level)
        start += 1 << level


def _subtree(node_at: NodeAt, start: int, end: int) -> bytes:
    return _root(list(_cover(node_at, start, end)))


def frontier_of(node_at: NodeAt, size: int) -> Frontier:
    return Frontier(size, list(_cover(node_at, 0, size)))


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def prove_inclusion(node_at: NodeAt, index: int, size: int) -> list[bytes]:
    proof, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        if index < middle:
            proof.append(_subtree(node_at, middle, end))
            end = middle
        else:
            proof.append(_subtree(node_at, start, middle))
            start = middle
    return proof[::-1]


def prove_consistency(node_at: NodeAt, earlier: int, size: int) -> list[bytes]:
    """For 0 < earlier <= size."""
    proof, start, end = [], 0, size
    while end != earlier:
        middle = _split(start, end)
        if earlier <= middle:
            proof.append(_subtree(node_at, middle, end))
            end = middle
        else:
            proof.append(_subtree(node_at, start, middle))
            start = middle
    if start:
        proof.append(_subtree(node_at, start, end))
    return proof[::-1]


def _climb(index: int, last: int, node: bytes, proof: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """The roots of the tree that ends at a node and of the whole tree, or None if the path does not fit."""
    prefix = whole = node
    for sibling in proof:
        if last == 0 or len(sibling) != HASH_SIZE:
            return None
        if index & 1 or index == last:
            prefix, whole = _parent(sibling, prefix), _parent(sibling, whole)
            while index and not index & 1:
                index, last = index >> 1, last >> 1
        else:
            whole = _parent(whole, sibling)
        index, last = index >> 1, last >> 1
    return (prefix, whole) if last == 0 else None


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    """`leaf` is a leaf's hash."""
    roots = _climb(index, size - 1, leaf, proof) if 0 <= index < size and len(leaf) == HASH_SIZE else None
    return roots is not None and roots[1] == root


def is_consistent(earlier: int, earlier_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """Whether the tree grew from the earlier one. An empty earlier tree proves nothing, and is refused."""
    if not 0 < earlier <= size:
        return False
    if earlier == size:
        return not proof and earlier_root == root
    if not proof:
        return False
    node, *path = [earlier_root, *proof] if earlier.bit_count() == 1 else proof
    index, last = earlier - 1, size - 1
    while index & 1:
        index, last = index >> 1, last >> 1
    return _climb(index, last, node, path) == (earlier_root, root)
