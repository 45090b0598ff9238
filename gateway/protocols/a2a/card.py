"""An agent's card, from which a client learns what it does and how to call it."""

from gateway.models import a2a as wire
from gateway.version import __version__

VERSION = "1.0"


def agent_card(name: str, description: str | None, url: str, needs_token: bool) -> wire.AgentCard:
    description = description or f"The agent '{name}'."
    card = wire.AgentCard(
        name=name,
        description=description,
        supportedInterfaces=[
            wire.AgentInterface(url=url, protocolBinding=binding, protocolVersion=VERSION)
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        version=__version__,
        capabilities=wire.AgentCapabilities(streaming=True, pushNotifications=False, extendedAgentCard=False),
        # Any agent can be given a file, and can yield one.
        defaultInputModes=["text/plain", "application/json", "*/*"],
        defaultOutputModes=["text/plain", "application/json", "*/*"],
        skills=[wire.AgentSkill(id=name, name=name, description=description, tags=[name])],
    )
    if needs_token:
        bearer = wire.SecurityScheme(httpAuthSecurityScheme=wire.HttpAuthSecurityScheme(scheme="Bearer"))
        card.securitySchemes = {"bearer": bearer}
        card.securityRequirements = [wire.SecurityRequirement(schemes={"bearer": {}})]
    return card
