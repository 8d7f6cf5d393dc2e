"""An OpenAI-compatible HTTP server. docs/server.md describes it."""

try:
    from fastgen.server.app import create_app
except ModuleNotFoundError as error:
    raise ImportError(
        f"the server needs {error.name}: pip install 'fastgen-paddle[serve]'"
    ) from error

__all__ = ["create_app"]
