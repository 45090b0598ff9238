"""An MCP server, as the operator configures it."""

import os
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from urllib.parse import urlsplit

from gateway.core.errors import GatewayError


class MCPServer:
    """A program to talk to over stdio (`command`, `env`, `cwd`), or an endpoint (`url`, `headers`).

    `require_approval` is True for all of its tools, or some of their names. `allowed_tools` hides the rest.
    `timeout` is in seconds, for connecting and for each call. Building one does no I/O.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        require_approval: bool | str | Collection[str] = False,
        allowed_tools: Collection[str] | None = None,
        timeout: float = 60,
    ) -> None:
        def check(holds: object, rule: str) -> None:
            if not holds:
                raise ValueError(f"the MCP server {name!r} {rule}")

        check(name and isinstance(name, str), "needs a name")
        check(bool(command) != bool(url), "needs either `command` or `url`")
        check(not isinstance(command, str), 'takes `command` as a list, as in ["python", "server.py"]')
        check(not url or urlsplit(url).scheme in ("http", "https"), "needs an http:// or https:// `url`")
        check(not (url and (env or cwd)), "takes `env` and `cwd` only with `command`")
        check(not (command and headers), "takes `headers` only with `url`")
        values = [*(env or {}).values(), *(headers or {}).values()]
        check(all(isinstance(value, str) for value in values), "takes only text in `env` and `headers`")
        check(not isinstance(allowed_tools, str), "takes `allowed_tools` as a list of names")
        check(timeout > 0, "needs a `timeout` above 0")
        if isinstance(require_approval, str):
            rule = 'takes `require_approval` as "always", "never" or a list of names'
            check(require_approval in ("always", "never"), rule)
            require_approval = require_approval == "always"
        rule = "takes `require_approval` as True, False or a list of names"
        check(isinstance(require_approval, (bool, list, tuple, set, frozenset)), rule)
        check(find_spec("mcp"), "needs the 'mcp' extra: pip install mcp")

        self.name = name
        self.command = tuple(os.fspath(word) for word in command or ())
        self.env = dict(env or {})
        self.cwd = os.fspath(cwd) if cwd else None
        self.url = url
        self.headers = dict(headers or {})
        self.require_approval = require_approval
        self.allowed_tools = None if allowed_tools is None else frozenset(allowed_tools)
        self.timeout = timeout

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"  # the rest may hold secrets

    @property
    def address(self) -> str:
        """What an approval is good for. It outlasts a change of credentials."""
        return self.url or " ".join(self.command)

    def check_names(self, listed: Collection[str]) -> None:
        """Fail if a setting names a tool that the server lacks: the tool that was meant would run unasked."""
        approvals = () if isinstance(self.require_approval, bool) else self.require_approval
        for setting, names in (("require_approval", approvals), ("allowed_tools", self.allowed_tools or ())):
            if unknown := sorted(set(names).difference(listed)):
                message = (
                    f"The MCP server '{self.name}' has no tool '{unknown[0]}', which its {setting} names."
                )
                raise GatewayError(message, status=502, code="mcp_server_misconfigured")

    def needs_approval(self, tool: str) -> bool:
        wanted = self.require_approval
        return wanted if isinstance(wanted, bool) else tool in wanted
