"""Text to token ids and back: tokenizers, chat templates and streaming. Imports no Paddle."""
