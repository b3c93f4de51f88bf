"""Holds everything that src/sources/nvml declares by hand against NVIDIA's nvml.h, by compiling the two together."""

import re
import subprocess

import pytest

from support.node import PROJECT
from support.real import NVML_HEADER

FOLDER = PROJECT / "src/sources/nvml"

PRELUDE = """
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <cstddef>
#include <type_traits>
#include "functions.h"
namespace ours = gpuvet::nvml;

template <class T> constexpr bool kIsNumber = std::is_integral_v<T> || std::is_enum_v<T>;
// An enum and an int of its size are passed alike. Other numbers must agree in their sign too.
template <class Ours, class Real> constexpr bool Alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Real>) {
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Target>) return true;
    else if constexpr (!requires { sizeof(Target); }) return sizeof(Real) == sizeof(void*);
    else return Alike<Target, std::remove_pointer_t<Real>>();
  } else if constexpr (std::is_integral_v<Ours> && std::is_integral_v<Real>) {
    return sizeof(Ours) == sizeof(Real) && std::is_signed_v<Ours> == std::is_signed_v<Real>;
  } else {
    return sizeof(Ours) == sizeof(Real) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Real>;
  }
}
template <class... Ours, class... Real>
constexpr bool SameParameters(ours::Function<Ours...>, std::type_identity<nvmlReturn_t(Real...)>) {
  return (Alike<Ours, Real>() && ...);
}
static_assert(ours::StructVersion<ours::Memory_v2>(2) == nvmlMemory_v2);
"""


def real_name(constant, header):
    shouted = "NVML_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", constant).upper()
    return next((name for name in ("nvml" + constant, shouted) if re.search(rf"\b{name}\b", header)), shouted)


def assertions(abi, functions):
    header = NVML_HEADER.read_text()
    constants = re.findall(r"inline constexpr \w+ k(\w+) =", abi)
    structs = re.findall(r"^struct (\w+) \{\n(.*?)^\};", abi, re.M | re.S)
    calls = re.findall(r"^ +F\((\w+)", functions, re.M)
    assert (len(constants), len(structs)) == (abi.count("inline constexpr"), len(re.findall("^struct", abi, re.M)))
    assert len(calls) > 60
    for name in constants:
        yield f"ours::k{name} == {real_name(name, header)}"
    for name, body in structs:
        yield f"sizeof(ours::{name}) == sizeof(nvml{name}_t)"
        for member in re.findall(r"(\w+);", body):
            yield f"offsetof(ours::{name}, {member}) == offsetof(nvml{name}_t, {member})"
            yield f"Alike<decltype(ours::{name}::{member}), decltype(nvml{name}_t::{member})>()"
    for name in calls:
        yield f"SameParameters(ours::k{name}, std::type_identity<decltype(nvml{name})>())"


def compile_against_header(folder, abi, functions):
    (folder / "sources/nvml").mkdir(parents=True)
    (folder / "sources/nvml/abi.h").write_text(abi)
    (folder / "functions.h").write_text(functions)
    source = PRELUDE + "".join(f'static_assert({claim}, "{claim}");\n' for claim in assertions(abi, functions))
    return subprocess.run(["g++", "-std=c++20", "-fsyntax-only", "-w", f"-I{folder}", f"-I{PROJECT}/src",
                           f"-I{NVML_HEADER.parent}", "-xc++", "-"], input=source, text=True, capture_output=True)


def test_every_constant_struct_and_function_matches(tmp_path):
    result = compile_against_header(tmp_path, (FOLDER / "abi.h").read_text(), (FOLDER / "functions.h").read_text())
    assert result.returncode == 0, "\n".join(line for line in result.stderr.splitlines() if "error" in line)


@pytest.mark.parametrize("right, wrong", [
    ("kFiDevMemoryTemp = 82", "kFiDevMemoryTemp = 83"),
    ("unsigned gpu;\n  unsigned memory;", "unsigned memory;\n  unsigned gpu;"),
    ("F(DeviceGetPowerUsage, Device, unsigned*)", "F(DeviceGetPowerUsage, Device, uint64_t*)")])
def test_a_mistake_would_be_caught(tmp_path, right, wrong):
    files = [(FOLDER / name).read_text().replace(right, wrong) for name in ("abi.h", "functions.h")]
    assert "static assertion failed" in compile_against_header(tmp_path, *files).stderr
