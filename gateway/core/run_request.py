"""A request, as a protocol hands it to the runtime."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from gateway.core.ids import IdMaker
from gateway.core.items import Item
from gateway.core.turn import Turn

DEFAULT_TENANT = "default"


class User(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """Who asks. All that is stored belongs to a tenant."""

    tenant: str = DEFAULT_TENANT
    key_id: str | None = None  # of the API key that was used
    models: Sequence[str] | None = None  # those it may ask for, where `*` stands for any text. None: all
    claims: dict[str, Any] = {}  # its token's, or what `tenant_of` knows of it. JSON
    key_models: Sequence[str] | None = None  # its key's `models`, which `tenant_of` cannot widen
    expires_at: float | None = None  # of its token
    is_end_user: bool = False  # a token, `tenant_of` or the user header has named it
    is_operator: bool = False  # `tenant_of` lets it see in the inspector what an `api_key` sees

    def __post_init__(self) -> None:
        if self.models is not None:
            names = (self.models,) if isinstance(self.models, str) else tuple(self.models)
            force_setattr(self, "models", names)

    @property
    def has_token(self) -> bool:
        """Whether an identity provider's token let it in, and not a key."""
        return self.expires_at is not None

    def may_use(self, model: str) -> bool:
        """Whether both its own `models` and its key's allow this one."""
        return _allows(self.models, model) and _allows(self.key_models, model)


def _allows(patterns: Sequence[str] | None, model: str) -> bool:
    return patterns is None or any(fnmatchcase(model, pattern) for pattern in patterns)


class Idempotency(Struct, frozen=True):
    key_hash: str
    body_hash: str


class StorageOptions(Struct, kw_only=True):
    """The stored state that a request reads and writes."""

    response_template: dict[str, Any] = {}  # the protocol's answer, without its outcome
    created_at: float = 0
    store: bool = False
    background: bool = False
    previous_id: str | None = None
    conversation_id: str | None = None
    unstored_history: list[Item] | None = None  # the chain up to `previous_id`, if the store lacks it
    unstored_state: bytes | None = None  # that chain's state, as JSON
    idempotency: Idempotency | None = None
    id_is_clients: bool = False
    first_writes: list[
        Callable[[Any], Coroutine[Any, Any, Any]]
    ] = []  # store operations that commit with its row
    rewrites_history: bool = False  # those operations do
    is_deleted_with_conversation: bool = False  # since its client knows only the conversation

    @property
    def has_history(self) -> bool:
        return self.previous_id is not None or self.conversation_id is not None

    @property
    def needs_row_first(self) -> bool:
        """Whether others must be able to find the response before it runs."""
        return bool(self.background or self.conversation_id or self.idempotency or self.id_is_clients)


class RunRequest(Struct, kw_only=True):
    id: str
    user: User
    headers: Mapping[str, str]
    turns: list[Turn]  # one for each prompt; each is answered `n` times
    storage: StorageOptions | None = None  # None: the client sends its whole conversation each time
    compact: bool = False  # answer with a sealed summary of the input
    generate: bool = True  # False only checks and keeps the input
    ignored: list[str] = []  # fields that were set aside before any backend was asked
    make_item_id: IdMaker | None = None
    size: int = 0  # of its body, in bytes

    @property
    def background(self) -> bool:
        return self.storage is not None and self.storage.background
