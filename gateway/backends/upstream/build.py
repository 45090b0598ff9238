"""A model's options, checked and made into its pool."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from gateway.backends.upstream.defaults import read_defaults, usable_defaults
from gateway.backends.upstream.for_server import abilities_of
from gateway.backends.upstream.options import Fallback, Occasion, Options, Target, Tier, overridden
from gateway.backends.upstream.pool import Member, OtherModel, ServerKind, ServerPool
from gateway.backends.upstream.server import Server, urls_of
from gateway.config.settings import SettingsError
from gateway.config.tables import converted, within


def build_pool(name: str, url: str | Iterable[str] | None, keywords: dict[str, Any]) -> ServerPool:
    urls = list(url) if isinstance(url, Iterable) and not isinstance(url, (str, Mapping)) else url
    options = converted({"url": urls, **keywords}, Options, "upstream option")
    with within("defaults"):
        builder = _PoolBuilder(name, read_defaults(options.defaults)[0])
    tiers = [builder.servers(options, 0, ["failure"])]
    for number, fallback in enumerate(options.fallbacks, 1):
        with within(f"fallback {number}"):
            tiers.append(builder.fallback(fallback, number))
    return ServerPool(tiers, options.retries)


class _PoolBuilder:
    def __init__(self, name: str, models_defaults: dict[str, Any]) -> None:
        self._name = name
        self._models_defaults = models_defaults  # they hold whichever server answers
        self._kinds: list[ServerKind] = []

    def fallback(self, table: str | dict[str, Any], number: int) -> list[Member]:
        if isinstance(table, str):
            table = {"url" if "://" in table else "model": table}
        fallback = converted(table, Fallback, "fallback option")
        on = [fallback.on] if isinstance(fallback.on, str) else fallback.on
        if not fallback.model or table.keys() - {"model", "on"}:
            return self.servers(fallback, number, on)
        if fallback.model == self._name:
            raise SettingsError("a model cannot be its own fallback; set retries instead")
        return [Member(OtherModel(fallback.model, self._models_defaults), None, number, on)]

    def servers(self, tier: Tier, number: int, on: Collection[Occasion]) -> list[Member]:
        label = f"{self._name}/fallback{number}" if number else self._name
        members: list[Member] = []

        def add(target: Target) -> None:
            if not target.model and self._name != "*":
                target = replace(target, model=self._name)
            with within("defaults"):
                settings, fields = read_defaults(target.defaults)
            for url in urls_of(target):
                server = Server(f"{label}/{len(members) + 1}", url, target, fields)
                members.append(Member(self._kind(server, settings), server, number, on))

        shared = {key: value for key, value in asdict(tier).items() if key in Target.__struct_fields__}
        for position, table in enumerate(tier.servers, 1):
            with within(f"server {position}"):
                add(converted(overridden(shared, table), Target, "server option"))
        if not tier.servers:
            add(tier)
        for name in read_defaults(tier.defaults)[0]:
            if not any(name in member.kind.defaults for member in members):
                raise SettingsError(f"defaults: the profile does not honour '{name}'; add it to its honours")
        return members

    def _kind(self, server: Server, settings: dict[str, Any]) -> ServerKind:
        abilities = abilities_of(server.profile, server.target)
        defaults = usable_defaults(self._models_defaults | settings, abilities)
        if server.profile.models and not server.target.model:
            return ServerKind(abilities, defaults, by_name=server)
        for kind in self._kinds:
            if (kind.abilities, kind.defaults) == (abilities, defaults):
                return kind
        self._kinds.append(ServerKind(abilities, defaults))
        return self._kinds[-1]
