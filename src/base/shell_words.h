#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace gpuvet {

struct ShellWord {
  std::string text;  // with its quotes removed, and nothing expanded
  size_t begin = 0;  // where it stands in the command
  size_t end = 0;
};

// The words of the first command in `text`, up to a line end, comment, pipe or the like. An open quote ends
// with the text.
std::vector<ShellWord> SplitShellWords(std::string_view text);
std::optional<ShellWord> FirstShellWord(std::string_view text);
// Of the name with which `text` begins.
size_t VariableNameSize(std::string_view text);
inline constexpr size_t kLongestVariable = 65'536;
enum class Unset { kIsEmpty, kStays };
// Replaces $NAME, ${NAME}, ${NAME[@]}, ${NAME:-value}, ${NAME:+value} and their like, and cuts the result at
// kLongestVariable. Operators that edit a value, as in ${NAME%/*}, stay as they are written.
std::string ExpandVariables(std::string_view text, const TextMap& environment, Unset unset);
// In quotes, if a shell needs them to read it back as one word.
std::string ShellQuote(std::string_view word);

}  // namespace gpuvet
