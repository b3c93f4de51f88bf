"""Holds src/sources/dcgm against DCGM's headers: make test-dcgm-headers DCGM_HEADERS=/usr/include

It is no part of `make test-real`, since neither Debian nor conda-forge has those headers.
"""

import sys
import tempfile
from pathlib import Path

from support.abi import mismatches

headers = [Path(sys.argv[1]).resolve() / name for name in ("dcgm_fields.h", "dcgm_structs.h", "dcgm_agent.h")]
with tempfile.TemporaryDirectory() as scratch:
    errors = mismatches("dcgm", headers, Path(scratch))
print("\n".join(errors) or f"Every declaration matches the headers in {sys.argv[1]}.")
sys.exit(bool(errors))
