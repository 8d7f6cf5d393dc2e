"""The compiled libraries, which the build puts in this folder."""

import os
from pathlib import Path

# The sanitizer and simulator builds keep their libraries apart from the ordinary ones.
DIRECTORY = Path(os.environ.get("FASTGEN_NATIVE_DIR") or Path(__file__).parent)
__path__ = [str(DIRECTORY)]
