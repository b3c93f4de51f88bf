#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuvet {

inline bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
inline bool IsLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }

using TextMap = std::map<std::string, std::string>;
// Empty if the key is not there.
inline std::string ValueIn(const TextMap& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? "" : found->second;
}

// Of entries such as "NAME=value". As for getenv(), the first of a name counts.
TextMap VariablesOf(const std::vector<std::string>& entries);

std::string_view Trim(std::string_view text);
std::string Lower(std::string_view text);
std::vector<std::string_view> Split(std::string_view text, char separator);
std::vector<std::string_view> Words(std::string_view text);
std::string Join(const std::vector<std::string>& parts, std::string_view separator);
std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);
// "1 GPU", "2 GPUs".
std::string Count(int64_t number, std::string_view noun);

// Removes `prefix` from the front of `text`, if it is there.
bool Consume(std::string_view& text, std::string_view prefix);
// Removes and returns what stands before the first `separator` (all, if there is none), and drops the
// separator.
std::string_view TakeUntil(std::string_view& text, char separator);
// What follows the first `marker`; empty if there is none.
std::string_view After(std::string_view text, std::string_view marker);
// The value of a "Key: value" line, as the files of /proc have them.
std::string_view ValueOfKey(std::string_view lines, std::string_view key);

inline std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }
// Of a host's name, or of a key such as "modules.nvidia".
inline std::string BeforeFirstDot(std::string_view name) {
  return std::string(name.substr(0, name.find('.')));
}

// These take the whole text or nothing.
std::optional<int64_t> ParseInt(std::string_view text, int base = 10);
std::optional<bool> ParseBool(std::string_view text);
std::optional<double> ParseDouble(std::string_view text);

// "; did you mean X?" for the candidate nearest to a mistyped name; empty if none is near.
std::string Suggest(std::string_view mistyped, const std::vector<std::string>& candidates);

}  // namespace gpuvet
