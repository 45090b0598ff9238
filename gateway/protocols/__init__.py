"""Pure translation between each wire protocol and the core, as a server and as a client."""
