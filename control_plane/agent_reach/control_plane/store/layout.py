"""Every key and record in the store. What one release writes, every later one must read.

A record is a JSON object with a `format`. A field with a default may be added without raising it,
since readers ignore fields that they do not know. Values that are not JSON are a format byte,
then the content.
"""

from __future__ import annotations

import zlib
from typing import TypeVar

import msgspec

from agent_reach.control_plane.store.interface import Item, Store
from agent_reach.errors import Unavailable

FORMAT = 1

PREFIX = "/agent-reach/"  # of every key
AUDIT = "/agent-reach/audit/"  # + TENANT/KIND/MICROSECONDS-NONCE: AuditRecord
ROOT = "/agent-reach/root"  # RootRecord
TOKENS = "/agent-reach/tokens/"  # + TOKEN_ID: TokenRecord
REPLICAS = "/agent-reach/replicas/"  # + NONCE: ReplicaRecord, under a lease of that replica
POLICY_HISTORY = "/agent-reach/policy-history/"  # + REVISION, 20 digits: PolicyRecord
VECTORS = "/agent-reach/vectors/"  # + ENCODER/TEXT_DIGEST: little-endian float32s
CLAIMS = "/agent-reach/claims/"  # + TENANT_DIGEST/CLAIM_DIGEST: ClaimRecord, under a claim lease
CLAIM_LEASES = "/agent-reach/claim-leases/"  # + LEASE: ClaimLeaseRecord, under that lease

# Each replica holds all of this prefix in memory, and follows it with one watch.
WATCHED = "/agent-reach/mesh/"
EPOCH = WATCHED + "epoch"  # EpochRecord
POLICY = WATCHED + "policy"  # PolicyRecord
REVOCATIONS = WATCHED + "revocations"  # RevocationsRecord
INSTANCES = WATCHED + "instances/"  # + NAMESPACE/AGENT_ID: InstanceRecord
DOCUMENTS = WATCHED + "documents/"  # + UPLOAD/PART: a piece of a document compressed with zlib
SIDECARS = WATCHED + "sidecars/"  # + SIDECAR_ID: SidecarRecord
LIVE = WATCHED + "live/"  # + SIDECAR_ID/LEASE: empty, under the lease of the replica that has its stream
FEEDBACK = WATCHED + "feedback/"  # + NONCE: FeedbackRecord, compressed with zlib
FEEDBACK_TURN = WATCHED + "feedback-turn"  # empty; written with every change, so that writers take turns
EXAMPLES = WATCHED + "examples/"  # + TENANT/DIGEST of a capability's names and description: ExamplesRecord
EXAMPLES_LOCK = WATCHED + "examples-lock"  # empty, under a lease of the replica that is writing examples


class UnreadableRecord(Unavailable):
    """Going on without the record could drop routes or grants, so the replica stops."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT


class RootRecord(Record, frozen=True):
    fingerprint: str


class AuditRecord(Record, frozen=True):
    at: float  # Unix seconds
    actor: str
    action: str
    subject: str
    scope: str


class TokenRecord(Record, frozen=True):
    role: str
    scope: str
    agent: str
    created_at: int  # Unix seconds
    expires_at: int
    root: str  # the fingerprint of the root that signed it


class RevocationsRecord(Record, frozen=True):
    until: dict[str, int]  # each token's or sidecar's id, and when it may be forgotten, in Unix seconds


class ReplicaRecord(Record, frozen=True):
    name: str
    roots_tag: str
    mesh_address: str = ""  # where other replicas reach its mutual-TLS port


class EpochRecord(Record, frozen=True):
    id: str
    ended: list[tuple[str, int]]  # earlier epochs and their last revisions, newest first


class Provenance(msgspec.Struct, frozen=True):
    """Decides between two policies when the store has lost one. Putting a policy back leaves it as it is."""

    file_digest: str = ""  # of the --policy file that was last applied
    made_at: float = 0.0
    # Orders those with one digest. The file ranks just above what it replaced, so that applying it
    # again to a store that lost later changes does not undo them.
    rank: float = 0.0


class PolicyRecord(Record, frozen=True):
    revision: int
    document: str
    applied_at: float
    note: str
    provenance: Provenance = Provenance()


class SidecarRecord(Record, frozen=True):
    scope: str
    address: str
    hostname: str
    version: str
    token_id: str = ""
    roots_tag: str = ""


class InstanceRecord(Record, frozen=True):
    """Small, and apart from the document, because it is rewritten at each change of health."""

    sidecar_id: str
    name: str
    healthy: bool
    digest: str  # SHA-256 of the document
    upload: str
    parts: int
    evicted: bool = False

    @property
    def part_keys(self) -> list[str]:
        return [f"{DOCUMENTS}{self.upload}/{part}" for part in range(self.parts)]


class ClaimRecord(Record, frozen=True):
    nonce: str
    subject: bytes  # as text, escapes could make it six times its size
    sidecar_id: str
    lease: int
    finished: bool = False


class ClaimLeaseRecord(Record, frozen=True):
    lease: int
    ends_at: float  # Unix seconds


class StoredLabel(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str  # the same for one query in one scope
    query: str
    namespace: str = ""
    agent: str = ""  # empty: every agent in the namespace that offers the capability
    capability: str = ""  # empty: nothing should match


class FeedbackRecord(Record, frozen=True):
    """The labels that were given in one call, less those since removed."""

    scope: str
    order: int  # of two labels with one id, that of the higher order counts
    given_at: float
    labels: list[StoredLabel]


class ExamplesRecord(Record, frozen=True):
    """What `routing.llm` wrote for one description."""

    examples: list[str]  # empty if no answer was of use
    model: str
    failed_attempts: int = 0
    failed_with: str = ""  # a digest of the model's settings in those attempts
    unused_since: float = 0  # Unix seconds; 0 while a capability uses it


R = TypeVar("R", bound=Record)


def encode(record: Record) -> bytes:
    return msgspec.json.encode(record)


def decode(item: Item, kind: type[R]) -> R:
    try:
        _check_format(item.key, msgspec.json.decode(item.value, type=Record).format)
        return msgspec.json.decode(item.value, type=kind)
    except msgspec.DecodeError as error:
        raise damaged(item.key, error) from None


async def read(store: Store, key: str, kind: type[R]) -> R | None:
    return decode(item, kind) if (item := await store.get(key)) else None


async def read_all(store: Store, prefix: str, kind: type[R]) -> dict[str, R]:
    """By the rest of the key, in key order."""
    return {item.key.removeprefix(prefix): decode(item, kind) for item in (await store.scan(prefix)).items}


def wrap(content: bytes) -> bytes:
    return bytes([FORMAT]) + content


def unwrap(item: Item) -> bytes:
    _check_format(item.key, int.from_bytes(item.value[:1]))
    return item.value[1:]


def pack(record: Record) -> bytes:
    return wrap(zlib.compress(encode(record), 1))


def unpack(item: Item, kind: type[R]) -> R:
    try:
        return decode(item._replace(value=zlib.decompress(unwrap(item))), kind)
    except zlib.error as error:
        raise damaged(item.key, error) from None


def damaged(key: str, reason: object) -> UnreadableRecord:
    return UnreadableRecord(
        f"The store's record {key} is damaged ({reason}). Restore it, or delete that key."
    )


def _check_format(key: str, found: int) -> None:
    if found > FORMAT:
        raise UnreadableRecord(
            f"The store's record {key} has format {found}, and this release reads up to {FORMAT}. "
            "A newer release wrote it: upgrade reach-control."
        )
