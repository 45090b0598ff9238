"""OpenAI's embeddings, as a server and as an upstream's client."""
