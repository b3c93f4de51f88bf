"""Holds a hand-declared interface against the vendor's header, by compiling the two together."""

import json
import re
import subprocess

from .node import PROJECT

COMPARISONS = """
#include <cstddef>
#include <type_traits>
#include "worker/vendor_library.h"
// An enum and an int of its size are passed alike. Other numbers must agree in their sign too.
template <class Ours, class Real> constexpr bool Alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Real>) {
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Target> || std::is_function_v<Target>) return true;
    else if constexpr (!requires { sizeof(Target); }) return sizeof(Real) == sizeof(void*);
    else return Alike<Target, std::remove_pointer_t<Real>>();
  } else if constexpr (std::is_integral_v<Ours> && std::is_integral_v<Real>) {
    return sizeof(Ours) == sizeof(Real) && std::is_signed_v<Ours> == std::is_signed_v<Real>;
  } else {
    return sizeof(Ours) == sizeof(Real) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Real>;
  }
}
template <class... Ours, class Returned, class... Real>
constexpr bool SameParameters(gpuvet::Function<Ours...>, std::type_identity<Returned(Real...)>) {
  return (Alike<Ours, Real>() && ...);
}
template <class Returned, class... Ours, class RealReturned, class... Real>
constexpr bool SameCallback(Returned (*)(Ours...), RealReturned (*)(Real...)) {
  return std::is_void_v<Returned> == std::is_void_v<RealReturned> && (Alike<Ours, Real>() && ...);
}
"""


def first_known(names, header):
    return next((name for name in names if re.search(rf"\b{name}\b", header)), names[0])


def shouted(name):
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).upper()


def declared(abi):
    """The names of its constants, and each struct's name and members."""
    constants = re.findall(r"inline constexpr \w+ k(\w+) =", abi)
    structs = re.findall(r"^struct (\w+) \{\n(.*?)^\};", abi, re.M | re.S)
    assert (len(constants), len(structs)) == (abi.count("inline constexpr"), len(re.findall("^struct", abi, re.M)))
    return constants, [(name, re.findall(r"(\w+);", body)) for name, body in structs]


def same_members(ours, real, members):
    for member in members:
        yield f"offsetof({ours}, {member}) == offsetof({real}, {member})"
        yield f"Alike<decltype({ours}::{member}), decltype({real}::{member})>()"


def same_parameters(ours, real):
    return f"SameParameters({ours}, std::type_identity<decltype({real})>())"


def read_ours(mistake, *paths):
    """`mistake` is a replacement to make in our declarations first."""
    return {path: (PROJECT / "src" / path).read_text().replace(*mistake) for path in paths}


def refuted(claims, ours, headers, scratch, prelude="", folders=()):
    """The compiler's errors."""
    for path, text in ours.items():
        (scratch / path).parent.mkdir(parents=True, exist_ok=True)
        (scratch / path).write_text(text)
    source = (prelude + "".join(f'#include "{path}"\n' for path in [*headers, *ours]) + COMPARISONS
              + "using namespace gpuvet;\n" + "".join(f"static_assert({c}, {json.dumps(c)});\n" for c in claims))
    folders = [f"-I{folder}" for folder in (scratch, PROJECT / "src", *folders)]
    result = subprocess.run(["g++", "-std=c++20", "-fsyntax-only", "-w", *folders, "-xc++", "-"], input=source,
                            text=True, capture_output=True)
    errors = [line for line in result.stderr.splitlines() if "error" in line]
    assert bool(errors) == bool(result.returncode)
    return errors


def assertions(vendor, abi, functions, header):
    constants, structs = declared(abi)
    calls = re.findall(r"^ +F\((\w+)", functions, re.M)
    assert calls
    for name in constants:
        yield f"{vendor}::k{name} == {first_known([f'{vendor.upper()}_{shouted(name)}', vendor + name], header)}"
    for name, members in structs:
        real = first_known([f"{vendor}{name}_t", vendor + name], header)
        yield f"sizeof({vendor}::{name}) == sizeof({real})"
        yield from same_members(f"{vendor}::{name}", real, members)
    for name in calls:
        yield same_parameters(f"{vendor}::k{name}", vendor + name)


def mismatches(vendor, headers, scratch, prelude="", mistake=("", "")):
    """For a folder of src/sources."""
    ours = read_ours(mistake, f"sources/{vendor}/abi.h", f"sources/{vendor}/functions.h")
    claims = assertions(vendor, *ours.values(), "".join(header.read_text() for header in headers))
    return refuted(claims, ours, headers, scratch, prelude)
