"""Hugging Face's Text Generation Inference, as a server."""
