"""Sealing, checkpoints and signing keys. Their code loads only when one of these is asked for."""

from runlatch.core.records import Actor
from runlatch.engine.protocol import Act, Export, Query
from runlatch.engine.tenant import Tenant


class Seal(Act[int], kw_only=True, tag="seal"):
    """Changes no decision. A server runs it in the background. Replies with the records newly sealed."""

    roles = Export.roles


class IssueCheckpoint(Act[str], kw_only=True, tag="checkpoint"):
    """Seals, and replies with a signed checkpoint to keep elsewhere."""

    roles = Export.roles


class ListSigningKeys(Query[list[str]], kw_only=True, tag="signingKeys"):
    """The public keys, from the one that signs now to the oldest. The first is made when it is needed."""


class RotateSigningKey(Act[str], kw_only=True, tag="rotateSigningKey"):
    """Replies with the new public key."""

    roles = ("admin",)


def seal(tenant: Tenant, _: Seal, __: Actor) -> int:
    from runlatch.engine import sealer

    return sealer.seal(tenant)


def issue_checkpoint(tenant: Tenant, _: IssueCheckpoint, __: Actor) -> str:
    from runlatch.engine import sealer

    return sealer.issue(tenant)[0].note


def list_signing_keys(tenant: Tenant, _: ListSigningKeys) -> list[str]:
    from runlatch.engine.signing import KEYS
    from runlatch.engine.tree import growing

    with growing(tenant):  # it fails unless this host has the private half of the key that the store names
        pass
    return [public for (public,) in tenant.store.query(KEYS, (tenant.name,))]


def rotate_signing_key(tenant: Tenant, _: RotateSigningKey, __: Actor) -> str:
    from runlatch.engine.tree import growing

    with growing(tenant, rotate=True) as tree:
        return str(tree.signer.public)
