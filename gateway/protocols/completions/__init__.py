"""OpenAI Completions, as a server and as an upstream's client."""
