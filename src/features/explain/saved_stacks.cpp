#include "features/explain/saved_stacks.h"

#include <re2/re2.h>

#include <set>

#include "base/encoding.h"
#include "features/explain/tally.h"
#include "findings/catalogue.h"
#include "snapshot/json_codec.h"

namespace gpuvet::explain {
namespace {

constexpr size_t kLongestSavedSummary = 160;
constexpr size_t kLongestSavedAdvice = 1000;
constexpr size_t kMostSavedAdvice = 8;
constexpr int64_t kMostSavedRanks = 1'000'000;
constexpr size_t kLongestSavedVerdict = size_t{1} << 20;

// The last bytes of the file, whose first are `text`.
std::string EndOfSavedStacks(std::string text, ByteStream& rest) {
  for (std::string more; !(more = rest.ReadStart(kLongestSavedVerdict)).empty(); text += more)
    text.erase(0, text.size() - std::min(text.size(), kLongestSavedVerdict));
  return text;
}

// The keys around the stacks themselves. A quotation mark in a text is escaped, so none can hold a key.
Result<Json> HeadOfSavedStacks(ByteStream& file) {
  const Error cut_off{"it begins like the JSON of `stacks`, but its verdict is cut off"};
  const std::string start = file.ReadStart(kLongestSavedVerdict);
  const size_t groups = start.find(R"("groups":)");
  if (groups == std::string::npos) return cut_off;
  const std::string head = start.substr(start.find('{'), groups - start.find('{'));
  if (Contains(head, R"("schema":)")) return ParseJson(head + R"("groups": 0})");
  // A tool such as `jq -S` has sorted the keys.
  const std::string end = EndOfSavedStacks(start, file);
  const size_t schema = end.rfind(R"("schema":)");
  if (schema == std::string::npos || end.find('}', schema) == std::string::npos) return cut_off;
  return ParseJson(head + end.substr(schema, end.rfind('}') + 1 - schema));
}

Json ListInSavedStacks(const Json& head, const char* key) {
  return head.contains(key) && head[key].is_array() ? head[key] : Json::array();
}

// `stacks` can also be run on a job that is well.
Finding FindingOfSavedStacks(const std::string& kind, bool is_guards) {
  Finding finding =
      MakeFinding(is_guards || kind == "held-up" ? FindingId("hang.stalled") : FindingId("hang.undecided"));
  if (is_guards) {
    finding.fix = {"Read the stacks in that file."};
  } else if (kind == "held-up") {
    finding.cause =
        "gpuvet stacks found that the other ranks waited for ranks that stood still or were gone.";
    finding.confidence = Confidence::kLikely;
    finding.fix = {"Read the stacks in that file."};
  } else {
    finding.title = "The stacks do not prove a hang";
    finding.cause = "gpuvet stacks found no rank that stood still while the others waited for it.";
    finding.fix = {"If the job still makes no progress, run `gpuvet stacks --ask` on it."};
    if (kind != "undecided" && kind != "straggler") {
      finding.severity = Severity::kInfo;
      finding.action = Action::kNone;
    }
  }
  return finding;
}

}  // namespace

bool BeginsLikeSavedStacks(std::string_view start) {
  static const RE2 kStart(
      R"(^\s*(?:```\w*\s*)?\{\s*(?:"schema":\s*1,\s*"summary":\s*"(?:[^"\\]|\\.)*(?:",\s*"verdict":|\\?$))"
      R"(|"advice":\s*\[(?:\s*"(?:[^"\\]|\\.)*",?)*\s*\],\s*"(?:asked"|awaited_ranks"|culprit_ranks"|groups"):))",
      RE2::Latin1);
  return RE2::PartialMatch(std::string(start), kStart);
}

Result<SavedStacks> ReadSavedStacks(const std::string& path, ByteStream& file) {
  static const RE2 kGuardsName(R"((?:^|/)gpuvet-stall-[^/]*-(\d{1,18})\.json[^/]*$)", RE2::Latin1);
  const Result<Json> parsed = HeadOfSavedStacks(file);
  if (!parsed) return parsed.error();
  const Json& head = *parsed;
  for (const char* key : {"summary", "verdict"}) {
    if (!head.contains(key) || !head[key].is_string()) return Error{Format("its {} is not a text", key)};
  }
  SavedStacks saved;
  const bool is_guards = RE2::PartialMatch(path, kGuardsName, &saved.saved_unix_s);
  Finding& finding = saved.verdict.finding;
  finding = FindingOfSavedStacks(head["verdict"].get<std::string>(), is_guards);
  const auto summary = head["summary"].get<std::string>();
  finding.title += ": " + Shorten(Printable(summary), kLongestSavedSummary);
  finding.evidence.push_back({path == "-" ? "standard input" : path, Quote(summary, 0)});
  std::vector<std::string> advice;
  for (const Json& one : ListInSavedStacks(head, "advice")) {
    if (one.is_string() && advice.size() < kMostSavedAdvice)
      advice.push_back(Shorten(Printable(one.get<std::string>()), kLongestSavedAdvice));
  }
  if (!advice.empty()) finding.fix = std::move(advice);
  std::set<int64_t> culprits;
  for (const Json& one : ListInSavedStacks(head, "culprit_ranks")) {
    const int64_t rank = one.is_number_integer() ? one.get<int64_t>() : -1;
    if (rank >= 0 && rank < kMostSavedRanks) culprits.insert(rank);
  }
  saved.verdict.culprit_ranks.assign(culprits.begin(), culprits.end());
  return saved;
}

}  // namespace gpuvet::explain
