import json
from base64 import b64decode
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlatch.evidence import merkle
from tests.support import shared


def vectors(name):
    cases = [json.loads(line) for line in shared("data", "merkle", f"{name}.jsonl").read_text().splitlines()]
    return [case | {"proof": [b64decode(node) for node in case["proof"] or ()]} for case in cases]


def test_the_published_vectors():
    inclusion, consistency = vectors("inclusion"), vectors("consistency")
    assert len(inclusion) + len(consistency) == 196
    for case in inclusion:
        leaf, root = b64decode(case["leafHash"]), b64decode(case["root"])
        holds = merkle.is_included(leaf, case["leafIdx"], case["treeSize"], case["proof"], root)
        assert holds != case["wantErr"], case
    for case in consistency:
        earlier, later = b64decode(case["root1"]), b64decode(case["root2"])
        holds = merkle.is_consistent(case["size1"], earlier, case["size2"], later, case["proof"])
        assert holds != case["wantErr"], case


def root_by_definition(leaves):
    if len(leaves) < 2:
        return sha256(b"\0" + leaves[0] if leaves else b"").digest()
    split = max(2**n for n in range(len(leaves)) if 2**n < len(leaves))
    return sha256(b"\1" + root_by_definition(leaves[:split]) + root_by_definition(leaves[split:])).digest()


def grown(size):
    leaves, tree = [b"leaf %d" % number for number in range(size)], merkle.Frontier()
    completed = [tree.append(leaf) for leaf in leaves]
    return leaves, tree, lambda level, index: completed[((index + 1) << level) - 1][level]


@pytest.mark.parametrize("size", [0, 1, 2, 3, 7, 8, 9, 33])
def test_a_frontier_gives_the_root_of_the_definition(size):
    leaves, tree, node_at = grown(size)
    assert tree.root() == merkle.frontier_of(node_at, size).root() == root_by_definition(leaves)


@given(st.integers(2, 80).flatmap(lambda size: st.tuples(st.just(size), st.integers(1, size - 1))))
def test_a_proof_holds_for_its_own_leaf_and_tree_only(sizes):
    size, index = sizes
    leaves, tree, node_at = grown(size)
    root, proof = tree.root(), merkle.prove_inclusion(node_at, index, size)
    assert merkle.is_included(merkle.leaf_hash(leaves[index]), index, size, proof, root)
    assert not merkle.is_included(merkle.leaf_hash(leaves[index - 1]), index, size, proof, root)
    assert not merkle.is_included(merkle.leaf_hash(leaves[index]), index - 1, size, proof, root)
    proof = merkle.prove_consistency(node_at, index, size)
    assert merkle.is_consistent(index, root_by_definition(leaves[:index]), size, root, proof)
    assert not merkle.is_consistent(
        index, root_by_definition([b"other", *leaves[1:index]]), size, root, proof
    )
