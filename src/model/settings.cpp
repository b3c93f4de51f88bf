#include "model/settings.h"

#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <algorithm>
#include <functional>
#include <map>

#include "base/encoding.h"
#include "base/format.h"
#include "base/text.h"

namespace gpuvet {
namespace {

constexpr int64_t kHighestValue = 1'000'000'000;
// toml++ recurses once for each part of a dotted key.
constexpr int kMostDotsInLine = 200;

using Setters = std::map<std::string, std::function<void(int64_t)>>;

Setters SettersOf(Settings& settings) {
  Setters setters;
  auto visit_table = [&](std::string_view table, auto& group) {
    auto visit_key = [&](std::string_view key, auto& member) {
      setters[Format("{}.{}", table, key)] = [&member](int64_t value) { member = value; };
    };
    std::remove_reference_t<decltype(group)>::Describe(group, visit_key);
  };
  Settings::Describe(settings, visit_table);
  return setters;
}

Error UnknownSetting(const std::string& name, const Setters& setters) {
  std::vector<std::string> known;
  for (const auto& entry : setters) {
    std::string_view key = entry.first;
    const std::string_view table = TakeUntil(key, '.');
    if (key == name.substr(name.rfind('.') + 1)) return {Format("{} belongs under [{}]", key, table)};
    known.push_back(entry.first);
  }
  return {Format("there is no setting {}{}", name, Suggest(name, known))};
}

Status Apply(const toml::table& table, const std::string& prefix, const Setters& setters) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    const std::string line = std::to_string(node.source().begin.line);
    const auto setter = setters.find(name);
    if (setter == setters.end()) {
      if (!prefix.empty() || !node.is_table()) return UnknownSetting(name, setters).Within(line);
      if (Status inner = Apply(*node.as_table(), name + ".", setters); !inner) return inner;
      continue;
    }
    const auto value = node.is_number() ? node.value<int64_t>() : std::nullopt;
    if (!value || *value < 0 || *value > kHighestValue) {
      return Error{
          Format("{}: {} must be a whole number from 0 to {}, without quotes", line, name, kHighestValue)};
    }
    setter->second(*value);
  }
  return Ok();
}

}  // namespace

Result<Settings> ParseSettings(std::string_view bytes, const std::string& file_name) {
  const std::string text = DecodeText(bytes);
  for (std::string_view line : Split(text, '\n')) {
    if (!Trim(line).starts_with('#') && std::count(line.begin(), line.end(), '.') > kMostDotsInLine) {
      return Error{Format("{}: a line has more than {} dots", file_name, kMostDotsInLine)};
    }
  }
  const toml::parse_result parsed = toml::parse(text);
  if (!parsed) {
    return Error{
        Format("{}:{}: {}", file_name, parsed.error().source().begin.line, parsed.error().description())};
  }
  Settings settings;
  if (const Status applied = Apply(parsed.table(), "", SettersOf(settings)); !applied) {
    return Error{Format("{}:{}", file_name, applied.error().message)};
  }
  return settings;
}

}  // namespace gpuvet
