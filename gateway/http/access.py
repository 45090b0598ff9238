"""Who a request is from, and whether it may come in."""

import inspect
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import Scope

from gateway.config.settings import Settings, SettingsError
from gateway.core.errors import RATE_LIMITED, GatewayError, unavailable
from gateway.core.json_values import check_json
from gateway.core.run_request import DEFAULT_TENANT, User
from gateway.http import foundry
from gateway.http.keyless import KeylessGuard, forbidden
from gateway.store.accounts.directory import Directory
from gateway.store.accounts.records import SECRET_PREFIX, digest_of
from gateway.store.database import storable

if TYPE_CHECKING:
    from gateway.http.user_tokens import TokenVerifier

MAX_BUCKETS = 100_000
CONFIGURED = "config_"  # how the id of a key from the settings starts

_ANYONE = User()

TenantOf = Callable[[HTTPConnection], str | User | Awaitable[str | User | None] | None]


def has_tenants(settings: Settings, tenant_of: TenantOf | None) -> bool:
    """Whether requests can come from more than one, even without keys in the store."""
    has_users = tenant_of or settings.jwt_jwks or _user_header(settings)
    return bool(has_users or len(set(settings.keys().values())) > 1)


def check_token_settings(settings: Settings) -> None:
    """A provider signs for all its customers and their apps, so its keys alone prove too little."""
    names = ("jwt_jwks", "jwt_issuer", "jwt_audience")
    if 0 < len(missing := [name for name in names if not getattr(settings, name)]) < len(names):
        raise SettingsError(f"to accept tokens, also set {' and '.join(missing)}")


def token_verifier(settings: Settings) -> "TokenVerifier | None":
    if not (settings.jwt_jwks and settings.jwt_issuer and settings.jwt_audience):
        return None
    from gateway.http.user_tokens import TokenVerifier

    return TokenVerifier(settings.jwt_jwks, settings.jwt_issuer, settings.jwt_audience)


class Access:
    def __init__(self, settings: Settings, tenant_of: TenantOf | None, stored: Directory) -> None:
        self.set_keys(settings)
        self.tokens = token_verifier(settings)
        self._stored = stored
        self._tenant_of = tenant_of
        self._user_header = _user_header(settings)
        self._key_header = (settings.auth_header_name or "").lower()
        self._user_required = bool(settings.user_header)
        self._no_auth = settings.no_auth
        self.origins = [origin.lower().rstrip("/") for origin in settings.cors_origin]
        self._keyless = KeylessGuard(self.origins, allows_remote=bool(settings.no_auth or tenant_of))
        self._rate = settings.rate_limit
        self._buckets: dict[str, tuple[float, float]] = {}

    def set_keys(self, settings: Settings) -> None:
        # By digest, so that the time of a lookup says nothing about any key.
        tenants = {digest_of(key): tenant for key, tenant in settings.keys().items()}
        self._configured = {
            digest: User(tenant, f"{CONFIGURED}{digest[:12]}") for digest, tenant in tenants.items()
        }
        self._configured_ids = {user.key_id for user in self._configured.values()}
        self._api_keys = {digest_of(key.strip()) for key in settings.api_key}
        self._operator_ids = {self._configured[digest].key_id for digest in self._api_keys}
        self._metrics_keys = {digest_of(key.strip()) for key in settings.metrics_key}

    async def admit(self, scope: Scope, headers: dict[str, str], mounted: bool) -> User:
        """Takes the credentials out of `headers`."""
        offered = _take_credentials(headers, self._key_header)
        header_user = headers.pop(self._user_header, None) if self._user_header else None
        # A token wins over a key that a proxy has added, or all its users would share the key's tenant.
        token = self._token_among(offered) if self.tokens else None
        if self.tokens and token:
            caller = await self.tokens.user_of(token)
        else:
            caller = (
                self._holder_of(offered)
                or await self._holder_of_new_key(offered)
                or self._without_key(scope, headers, mounted)
            )
        if self._tenant_of:
            caller = await _as_named_by(self._tenant_of, scope, caller)
        if self._user_header and not token:  # a token names its user itself
            if header_user:
                caller = replace(caller, tenant=f"{caller.tenant}/{_checked(header_user)}", is_end_user=True)
            elif self._user_required:
                raise _unauthorised(f"The header {self._user_header} is missing.")
        self.count_request(caller)
        _show_caller(scope, caller)
        return caller

    def count_request(self, user: User) -> None:
        """Count one request against the caller's key: a token bucket that holds a second's worth.

        The key or the token is checked again, since a WebSocket may outlive it.
        """
        if user.expires_at and user.expires_at < time.time():
            raise GatewayError("The token has expired.", status=401, code="invalid_token")
        if user.key_id and user.key_id not in self._configured_ids:
            stored = self._stored.by_id.get(user.key_id)
            if (status := stored.status if stored else "revoked") != "active":
                raise _unauthorised(f"This API key is {status}.")
        if (key := user.key_id or user.tenant) == DEFAULT_TENANT:
            return
        now, size = time.monotonic(), max(self._rate, 1)
        tokens, then = self._buckets.get(key, (size, now))
        tokens = min(size, tokens + (now - then) * self._rate)
        if tokens < 1:
            message = f"This key is over its limit of {self._rate:g} requests a second."
            wait = math.ceil((1 - tokens) / self._rate)
            raise GatewayError(message, status=429, code=RATE_LIMITED, retry_after=wait)
        if len(self._buckets) > MAX_BUCKETS:
            self._buckets.clear()
        self._buckets[key] = (tokens - 1, now)

    def role_of(self, user: User) -> Literal["operator", "tenant", "end_user"]:
        """The operator has an `api_key`, is on the machine of a server that has no keys, or is named so."""
        if user.is_operator:
            return "operator"
        if user.is_end_user:
            return "end_user"
        is_operator = user.key_id in self._operator_ids if user.key_id else not self._no_auth
        return "operator" if is_operator else "tenant"

    def admit_to_metrics(self, scope: Scope, headers: dict[str, str], mounted: bool) -> None:
        """Metrics cover all tenants, so only the operator may read them."""
        offered = _take_credentials(headers, self._key_header)
        if not self._metrics_keys.isdisjoint(map(digest_of, offered)):
            return
        # A proxy that names the user has added its own key, too.
        if not (self._user_header and self._user_header in headers):
            if not self._api_keys.isdisjoint(map(digest_of, offered)):
                return
            if not (self._has_keys or self._metrics_keys or self._tenant_of):
                self._without_key(scope, headers, mounted)
                return
        refuse = forbidden if self._holder_of(offered) else _unauthorised
        raise refuse("Metrics cover all tenants. Send a --metrics-key or an --api-key to read them.")

    @property
    def _has_keys(self) -> bool:
        """Revoked ones count, so that revoking the last key does not open the server."""
        return bool(self._configured or self._stored.by_id or self.tokens)

    def _token_among(self, offered: list[str]) -> str | None:
        return next((each for each in offered if each.count(".") == 2 and not self._holder_of([each])), None)

    def _holder_of(self, offered: list[str]) -> User | None:
        for digest in map(digest_of, offered if self._has_keys else ()):
            if user := self._configured.get(digest):
                return user
            if key := self._stored.by_digest.get(digest):
                return User(key.tenant, key.id, key.models)
        return None

    async def _holder_of_new_key(self, offered: list[str]) -> User | None:
        """The key may have been stored since this process last read the keys."""
        if not any(secret.startswith(SECRET_PREFIX) for secret in offered):
            return None
        await self._stored.refresh_for_unknown_key()
        return self._holder_of(offered)

    def _without_key(self, scope: Scope, headers: Mapping[str, str], mounted: bool) -> User:
        if not self._stored.was_read:
            raise unavailable("The store has not been reached yet, so its API keys are not known. Try again.")
        if self._has_keys:
            what = "token or API key" if self.tokens else "API key"
            message = f"The {what} is missing or wrong. Send it as a Bearer token or as x-api-key."
            if self._tenant_of and self._stored.by_id:
                message += " This server's store has keys, so even a user who is signed in needs one."
            raise _unauthorised(message)
        self._keyless.check(scope, headers, mounted)
        return _ANYONE


async def _as_named_by(tenant_of: TenantOf, scope: Scope, caller: User) -> User:
    _show_caller(scope, caller)
    try:
        named = tenant_of(HTTPConnection(scope))
        named = await named if inspect.isawaitable(named) else named
    except HTTPException as error:
        raise GatewayError(str(error.detail), status=error.status_code) from None
    user = named if isinstance(named, User) else User(named or "")
    if not user.tenant:
        raise _unauthorised("This request is not signed in.")
    check_json(user.claims, "the User's claims", takes_tuples=True)  # a run that can resume stores them
    return replace(
        caller,
        tenant=_checked(user.tenant),
        claims=user.claims or caller.claims,
        models=user.models,
        key_models=caller.models,
        is_end_user=True,
        is_operator=user.is_operator,
    )


def _show_caller(scope: Scope, user: User) -> None:
    """As `connection.state.caller`, since an outer app may have a `user`. A server may share the state."""
    scope["state"] = {**scope.get("state", {}), "caller": user}


def _user_header(settings: Settings) -> str:
    return (settings.user_header or (foundry.USER_HEADER if settings.foundry else "")).lower()


def _take_credentials(headers: dict[str, str], key_header: str) -> list[str]:
    """Remove every credential from the headers. Returns the keys among them."""
    own = headers.pop(key_header, "")
    scheme, _, bearer = headers.pop("authorization", "").partition(" ")
    keys = [bearer.strip() if scheme.lower() == "bearer" else ""]
    if own:
        keys.append(own[7:].strip() if own[:7].lower() == "bearer " else own)
    keys += (headers.pop("x-api-key", ""), headers.pop("api-key", ""))
    headers.pop("cookie", None)
    headers.pop("proxy-authorization", None)
    return [key for key in keys if key]


def _checked(name: str) -> str:
    if not storable(name):
        raise GatewayError("A user's name has at most 256 printable characters.")
    return name


def _unauthorised(message: str) -> GatewayError:
    return GatewayError(message, status=401, code="invalid_api_key")
