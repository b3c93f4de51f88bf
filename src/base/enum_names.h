#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace gpuvet {

// An enum gets its public spelling from an overload `constexpr auto NamesOf(Enum)` beside it, which lists
// the names in the order of the values.
template <class... Text>
constexpr auto Names(Text... names) {
  return std::array<std::string_view, sizeof...(Text)>{names...};
}

template <class Enum>
constexpr std::string_view NameOf(Enum value) {
  return NamesOf(value).at(static_cast<size_t>(value));
}

template <class Enum>
constexpr std::optional<Enum> EnumNamed(std::string_view name) {
  constexpr auto kNames = NamesOf(Enum{});
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

}  // namespace gpuvet
