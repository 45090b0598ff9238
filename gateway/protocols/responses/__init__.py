"""OpenAI Responses and Conversations."""
