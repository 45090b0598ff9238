"""OpenAI's images, as a server and as an upstream's client."""
