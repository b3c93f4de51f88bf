"""Holds everything that src/sources/nvml declares by hand against NVIDIA's nvml.h."""

import pytest

from support.abi import mismatches
from support.real import NVML_HEADER

PRELUDE = "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n"


def test_every_constant_struct_and_function_matches(tmp_path):
    assert mismatches("nvml", [NVML_HEADER], tmp_path, PRELUDE) == []


@pytest.mark.parametrize("right, wrong", [
    ("kFiDevMemoryTemp = 82", "kFiDevMemoryTemp = 83"),
    ("unsigned gpu;\n  unsigned memory;", "unsigned memory;\n  unsigned gpu;"),
    ("F(DeviceGetPowerUsage, Device, unsigned*)", "F(DeviceGetPowerUsage, Device, uint64_t*)")])
def test_a_mistake_would_be_caught(tmp_path, right, wrong):
    assert "static assertion failed" in mismatches("nvml", [NVML_HEADER], tmp_path, PRELUDE, (right, wrong))[0]
