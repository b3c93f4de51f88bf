#pragma once

#include <fmt/core.h>

#include <string>

namespace gpuvet {

// fmt's implementation costs six seconds a file, so format.cpp alone compiles it.
std::string FormatErased(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string Format(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return FormatErased(pattern, fmt::make_format_args(arguments...));
}

}  // namespace gpuvet
