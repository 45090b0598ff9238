"""An identity provider's tokens (JWTs), and the keys that sign them."""

import asyncio
import hashlib
import logging
import math
from pathlib import Path
from time import monotonic
from typing import Any

import jwt
import msgspec

from gateway.core.errors import GatewayError, unavailable
from gateway.core.json_values import check_json
from gateway.core.run_request import User
from gateway.store.database import MAX_ID_LENGTH, storable

log = logging.getLogger("gateway")

# No tenant of a key has a colon in its name.
TENANT_PREFIX = "user:"

# Only those with a public key: whoever could read a shared secret could sign with it.
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
LEEWAY_SECONDS = 10  # for clocks that differ
REFRESH_SECONDS = 60
RETRY_SECONDS = 5  # the least between two reads of the keys, however many tokens no key fits
FETCH_SECONDS = 5
MAX_KEY_SET_BYTES = 2**20

_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidIssuerError: "it is from another issuer",
    jwt.InvalidAudienceError: "it is for another audience",
}


class _KeySetDocument(msgspec.Struct):
    keys: list[dict[str, Any]]


class SigningKeys:
    """A JSON Web Key Set, from a URL or a file. If a read fails, the last keys stay."""

    def __init__(self, source: str) -> None:
        self.current: list[jwt.PyJWK] = []
        self._source = source
        self._is_url = source.lower().startswith(("https://", "http://"))
        self._read_at = -math.inf
        self._reading: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """A bad file is the operator's mistake, and raises ValueError. A provider may only be away."""
        if not self._is_url:
            await self.read()

    async def refresh_forever(self) -> None:
        """So that a key which the provider has withdrawn stops working."""
        while True:
            await self.refresh()
            await asyncio.sleep(REFRESH_SECONDS)

    async def refresh(self) -> None:
        """Callers share one read, and there is none if the last has only just ended."""
        if self._reading is None or self._reading.done():
            if monotonic() - self._read_at < RETRY_SECONDS:
                return
            self._reading = asyncio.create_task(self._read_or_log())
        await asyncio.shield(self._reading)

    async def read(self) -> None:
        """Raises ValueError, with the cause."""
        try:
            data = await (self._fetch() if self._is_url else asyncio.to_thread(Path(self._source).read_bytes))
            self.current = _usable_keys(data)
        except (OSError, ValueError) as error:
            raise ValueError(f"jwt_jwks: cannot read the keys: {error}") from None

    async def _read_or_log(self) -> None:
        try:
            await self.read()
        except ValueError as error:
            log.warning("%s", error)
        self._read_at = monotonic()

    async def _fetch(self) -> bytes:
        import aiohttp

        data = b""
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(FETCH_SECONDS)) as session,
                session.get(self._source, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise ValueError(f"the provider answered {response.status}")
                async for chunk in response.content.iter_any():
                    if len(data := data + chunk) > MAX_KEY_SET_BYTES:
                        raise ValueError(f"the answer has over {MAX_KEY_SET_BYTES} bytes")
        except (aiohttp.ClientError, TimeoutError) as error:  # its text has the address, and maybe a password
            raise ValueError(f"the provider did not answer ({type(error).__name__})") from None
        return data


class TokenVerifier:
    def __init__(self, source: str, issuer: str, audience: str) -> None:
        self.keys = SigningKeys(source)
        self._issuer = issuer
        self._audience = audience
        # Two providers may give one subject to different people.
        self._tenant_suffix = "@" + hashlib.sha256(issuer.encode()).hexdigest()[:8]

    async def user_of(self, token: str) -> User:
        try:
            if (claims := self._verified(token)) is None:
                await self.keys.refresh()  # the provider may have a new key
                claims = self._verified(token)
            check_json(claims, "a claim")
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise _invalid(_CAUSES.get(type(error)) or str(error)[:200]) from None
        if not self.keys.current:
            raise unavailable("The keys that sign tokens have not been read yet. Try again.")
        if claims is None:
            raise _invalid("no key of the identity provider has signed it")
        if not storable(subject := claims["sub"]):
            raise _invalid(f"its subject must have 1 to {MAX_ID_LENGTH} printable characters")
        # A slash would make it one of the users of a tenant, who share that tenant's limits.
        tenant = TENANT_PREFIX + subject.replace("%", "%25").replace("/", "%2F") + self._tenant_suffix
        return User(tenant, claims=claims, expires_at=int(claims["exp"]) + LEEWAY_SECONDS, is_end_user=True)

    def _verified(self, token: str) -> dict[str, Any] | None:
        """Its claims, or None if none of the keys has signed it."""
        key_id = jwt.get_unverified_header(token).get("kid")
        for key in self.keys.current:
            if key_id is None or key.key_id in (key_id, None):
                try:
                    return jwt.decode(
                        token,
                        key,
                        ALGORITHMS,
                        {"require": ["exp", "sub"]},
                        audience=self._audience,
                        issuer=self._issuer,
                        leeway=LEEWAY_SECONDS,
                    )
                except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                    continue
        return None


def _usable_keys(data: bytes) -> list[jwt.PyJWK]:
    try:
        listed = msgspec.json.decode(data.decode("utf-8-sig"), type=_KeySetDocument).keys
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8: save it in that encoding") from None
    except msgspec.DecodeError as error:
        raise ValueError(f'{error}. It must be a JSON Web Key Set, which starts with {{"keys": [') from None
    if any("d" in key or "k" in key for key in listed):
        raise ValueError("it holds a private key or a shared secret, and must hold only public keys")
    try:
        return jwt.PyJWKSet([key for key in listed if key.get("use", "sig") == "sig"]).keys
    except jwt.PyJWTError:
        raise ValueError("it holds no RSA, EC or Ed25519 key for signatures") from None


def _invalid(cause: str) -> GatewayError:
    error = GatewayError(f"The token is not valid: {cause.rstrip('.')}.", status=401, code="invalid_token")
    error.headers = [(b"www-authenticate", b'Bearer error="invalid_token"')]
    return error
