#include "base/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "base/format.h"

namespace gpuvet {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

TextMap VariablesOf(const std::vector<std::string>& entries) {
  TextMap variables;
  for (std::string_view entry : entries) {
    const std::string_view name = TakeUntil(entry, '=');
    variables.emplace(name, entry);
  }
  return variables;
}

std::string_view Trim(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string Lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) parts.push_back(TakeUntil(text, separator));
  return parts;
}

std::vector<std::string_view> Words(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t start = text.find_first_not_of(kSpace); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(kSpace, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(kSpace, end);
  }
  return words;
}

std::string Join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string joined;
  for (const std::string& part : parts) {
    if (&part != parts.data()) joined += separator;
    joined += part;
  }
  return joined;
}

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string replaced;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    replaced.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return replaced.append(text);
}

std::string Count(int64_t number, std::string_view noun) {
  return Format("{} {}{}", number, noun, number == 1 ? "" : "s");
}

bool Consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

std::string_view After(std::string_view text, std::string_view marker) {
  const size_t at = text.find(marker);
  return at == std::string_view::npos ? std::string_view() : text.substr(at + marker.size());
}

std::string_view ValueOfKey(std::string_view lines, std::string_view key) {
  while (!lines.empty()) {
    std::string_view line = TakeUntil(lines, '\n');
    if (Consume(line, key) && Consume(line, ":")) return Trim(line);
  }
  return {};
}

std::optional<int64_t> ParseInt(std::string_view text, int base) {
  if (base == 16) Consume(text, "0x");
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<bool> ParseBool(std::string_view text) {
  const std::string lower = Lower(text);
  if (lower == "true" || lower == "t" || lower == "1" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "f" || lower == "0" || lower == "no" || lower == "off") return false;
  return std::nullopt;
}

std::optional<double> ParseDouble(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string Suggest(std::string_view mistyped, const std::vector<std::string>& candidates) {
  const std::string typed = Lower(mistyped.substr(0, 100));
  size_t best = std::max<size_t>(2, typed.size() / 2) + 1;
  std::string suggestion;
  for (const std::string& candidate : candidates) {
    const size_t distance = EditDistance(typed, Lower(candidate));
    if (distance >= best) continue;
    best = distance;
    suggestion = Format("; did you mean {}?", candidate);
  }
  return suggestion;
}

}  // namespace gpuvet
