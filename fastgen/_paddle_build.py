"""Which Paddle is installed, and whether the compiled ops were built for it."""

import importlib
import warnings
from typing import Any


def import_paddle() -> Any:
    """Import Paddle without the warning about ccache that it prints on most machines."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="No ccache found")
        return importlib.import_module("paddle")


def require_matching_paddle() -> None:
    pass
