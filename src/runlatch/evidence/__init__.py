"""Merkle trees, signed checkpoints, bundles and their verifier. Nothing here needs a store."""
