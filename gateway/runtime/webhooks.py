"""Announces the end of each background response, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import binascii
import hashlib
import hmac
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from gateway.config.settings import Settings, SettingsError
from gateway.core.ids import new_id
from gateway.core.outcome import Outcome
from gateway.store import Store
from gateway.store.database import Operation, StoreUnavailable, to_json
from gateway.store.webhooks import WEBHOOK_TOPIC, Delivery, add_webhook

if TYPE_CHECKING:
    import aiohttp

log = logging.getLogger("gateway")

AT_ONCE = 32
ANSWER_SECONDS = 10
LONGEST_WAIT_SECONDS = 3600
GIVE_UP_SECONDS = 72 * 3600


class WebhookSender:
    def __init__(self, settings: Settings) -> None:
        self.urls = list(dict.fromkeys(settings.webhook))
        if any(
            urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname for url in self.urls
        ):
            raise SettingsError("webhook: give an http:// or https:// URL")
        self._key = _key_of(settings.webhook_secret) if self.urls else b""
        self._claim_seconds = ANSWER_SECONDS + settings.lease

    def writes_for(self, response_id: str, outcome: Outcome) -> list[Operation[Any]]:
        """For the run's last commit, so that no end goes unannounced."""
        if not self.urls:
            return []
        event = {
            "id": (id := new_id("evt")),
            "object": "event",
            "created_at": int(outcome.ended_at or time.time()),
            "type": f"response.{outcome.status}",
            "data": {"id": response_id},
        }
        return [partial(add_webhook, id=id, urls=self.urls, body=to_json(event))]

    async def deliver_forever(self, store: Store, url: str) -> None:
        import aiohttp

        session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(ANSWER_SECONDS), cookie_jar=aiohttp.DummyCookieJar()
        )
        async with session:
            with store.database.watch(WEBHOOK_TOPIC) as watch:
                while True:
                    due = []
                    with suppress(StoreUnavailable):
                        due = await store.webhooks.take(url, AT_ONCE, self._claim_seconds)
                    await asyncio.gather(*(self._deliver(session, store, delivery) for delivery in due))
                    if not due:
                        await watch.changed()

    async def _deliver(self, session: "aiohttp.ClientSession", store: Store, delivery: Delivery) -> None:
        failure = await self._post(session, delivery)
        has_given_up = delivery.age > GIVE_UP_SECONDS
        if failure:
            outlook = "It is given up" if has_given_up else "It will be sent again"
            log.warning("The webhook %s was not delivered (%s). %s", delivery.id, failure, outlook)
        with suppress(StoreUnavailable):  # it is then sent again
            if failure and not has_given_up:
                await store.webhooks.put_off(
                    delivery, min(2 ** min(delivery.attempts - 1, 20), LONGEST_WAIT_SECONDS)
                )
            else:
                await store.webhooks.remove(delivery)

    async def _post(self, session: "aiohttp.ClientSession", delivery: Delivery) -> str | None:
        """Returns what went wrong, without the address, which may hold a secret."""
        import aiohttp

        timestamp = str(int(time.time()))
        digest = hmac.digest(self._key, f"{delivery.id}.{timestamp}.{delivery.body}".encode(), hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        try:
            async with session.post(
                delivery.url, data=delivery.body, headers=headers, allow_redirects=False
            ) as answer:
                return None if 200 <= answer.status < 300 else f"status {answer.status}"
        except (aiohttp.ClientError, OSError) as error:
            return type(error).__name__


def _key_of(secret: str | None) -> bytes:
    """As OpenAI's SDK reads one: base64 after `whsec_`, or else the text itself."""
    if not secret:
        raise SettingsError(
            "webhook needs webhook_secret, such as whsec_ and the output of `openssl rand -base64 24`"
        )
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except binascii.Error:
        raise SettingsError("webhook_secret: what follows whsec_ must be base64") from None
