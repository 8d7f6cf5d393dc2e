"""LLM decoding ops for Paddle, and a model executor that runs on them."""

__version__ = "0.1.0"
