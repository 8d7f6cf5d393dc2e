"""Failures, in OpenAI's shape."""

import logging
import traceback
from collections.abc import Mapping
from typing import Any

logger = logging.getLogger("fastgen.server")

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code
        self.headers = dict(headers or {})

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        details = {"type": _TYPES.get(self.status, kind), "param": self.param, "code": self.code}
        return {"error": {"message": str(self), **details}}


def bad_field(name: str, complaint: str) -> ApiError:
    return ApiError(400, f"{name} {complaint}", param=name)


def failed_generation(cause: str, unmet_settings: bool) -> ApiError:
    if unmet_settings:
        return ApiError(400, cause)
    logger.error("A request failed in the engine; its client was given the cause")
    return ApiError(500, cause)


def engine_stopped() -> ApiError:
    return ApiError(503, "the engine has stopped", code="engine_stopped")


def unexpected(error: Exception) -> ApiError:
    """Logs where it arose, but not its message, which may quote a prompt."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A request failed with %s at\n%s", type(error).__name__, frames)
    return ApiError(500, f"the server failed with {type(error).__name__}: {error}")
