#pragma once

#include <rapidcheck.h>

#include <cstdlib>
#include <string>

namespace gpuvet {

// Runs a property with a fixed seed. RC_PARAMS="seed=7 max_success=5000" tries others.
template <class Property>
bool Holds(Property property) {
  setenv("RC_PARAMS", "seed=20260101 max_success=200", 0);
  return rc::check(property);
}

template <class T>
T Between(T lowest, T highest) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<T>(lowest, highest + 1));
}

// The text with a few bytes changed, dropped or repeated.
inline std::string Damaged(std::string text) {
  for (int edits = Between(1, 6); edits > 0 && !text.empty(); --edits) {
    const auto at = Between<size_t>(0, text.size() - 1);
    const auto size = Between<size_t>(1, 40);
    switch (Between(0, 2)) {
      case 0: text[at] = static_cast<char>(Between(0, 255)); break;
      case 1: text.erase(at, size); break;
      default: text.insert(at, text.substr(Between<size_t>(0, text.size() - 1), size));
    }
  }
  return text;
}

}  // namespace gpuvet
