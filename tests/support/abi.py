"""Holds a hand-declared interface against the vendor's header, by compiling the two together."""

import re
import subprocess

from .node import PROJECT

COMPARISONS = """
#include <cstddef>
#include <type_traits>
#include "functions.h"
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
template <class... Ours, class Returned, class... Real>
constexpr bool SameParameters(gpuvet::Function<Ours...>, std::type_identity<Returned(Real...)>) {
  return (Alike<Ours, Real>() && ...);
}
"""


def first_known(names, header):
    return next((name for name in names if re.search(rf"\b{name}\b", header)), names[0])


def assertions(vendor, abi, functions, header):
    constants = re.findall(r"inline constexpr \w+ k(\w+) =", abi)
    structs = re.findall(r"^struct (\w+) \{\n(.*?)^\};", abi, re.M | re.S)
    calls = re.findall(r"^ +F\((\w+)", functions, re.M)
    assert (len(constants), len(structs)) == (abi.count("inline constexpr"), len(re.findall("^struct", abi, re.M)))
    assert calls
    for name in constants:
        shouted = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).upper()
        yield f"ours::k{name} == {first_known([f'{vendor.upper()}_{shouted}', vendor + name], header)}"
    for name, body in structs:
        real = first_known([f"{vendor}{name}_t", vendor + name], header)
        yield f"sizeof(ours::{name}) == sizeof({real})"
        for member in re.findall(r"(\w+);", body):
            yield f"offsetof(ours::{name}, {member}) == offsetof({real}, {member})"
            yield f"Alike<decltype(ours::{name}::{member}), decltype({real}::{member})>()"
    for name in calls:
        yield f"SameParameters(ours::k{name}, std::type_identity<decltype({vendor}{name})>())"


def mismatches(vendor, headers, scratch, prelude="", mistake=("", "")):
    """The compiler's errors. `mistake` is a replacement to make in our declarations first."""
    folder = PROJECT / "src/sources" / vendor
    abi, functions = ((folder / name).read_text().replace(*mistake) for name in ("abi.h", "functions.h"))
    (scratch / "sources" / vendor).mkdir(parents=True)
    (scratch / "sources" / vendor / "abi.h").write_text(abi)
    (scratch / "functions.h").write_text(functions)
    claims = assertions(vendor, abi, functions, "".join(header.read_text() for header in headers))
    source = (prelude + "".join(f'#include "{header}"\n' for header in headers) + COMPARISONS
              + f"namespace ours = gpuvet::{vendor};\n" + "".join(f'static_assert({c}, "{c}");\n' for c in claims))
    result = subprocess.run(["g++", "-std=c++20", "-fsyntax-only", "-w", f"-I{scratch}", f"-I{PROJECT}/src", "-xc++",
                             "-"], input=source, text=True, capture_output=True)
    errors = [line for line in result.stderr.splitlines() if "error" in line]
    assert bool(errors) == bool(result.returncode)
    return errors
