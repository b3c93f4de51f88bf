#include "features/hangs/polled_source.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "features/hangs/frame_pattern.h"
#include "features/hangs/jobs_source.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kMostLinesOfPollingLoop = 12;
constexpr size_t kMostFunctionsFollowed = 32;
constexpr int kMostCallersFollowed = 3;

bool IsCollective(const std::string& line) {
  static const RE2 kCollective(
      R"((?i)(\bMPI_|\.)((all_?)?(reduce|gather)|all_?to_?all|barrier|bcast|broadcast|scatter|sendrecv)\w*\s*\()",
      RE2::Latin1);
  return RE2::PartialMatch(line, kCollective);
}

bool HasCollectiveInEachRound(const std::vector<std::string>& loop) {
  return loop.size() > 1 && std::ranges::any_of(loop, [&](const std::string& line) {
           return IndentOf(line) == IndentOf(loop[1]) && IsCollective(line);
         });
}

// Whether the call of `name` in that line may hide a question to the other ranks or the GPU.
bool MayAsk(const std::string& name, const std::string& line) {
  static const RE2 kKnown(
      "while|if|elif|for|not|and|or|in|return|switch|sizeof|len|int|float|str|bool|min|max|sum|all|any|range|"
      "print|f?printf|f?open|access|stat|exists|is_?file|is_?dir|listdir|glob|join|Path|getsize|read(line|_"
      "text)?|strip|"
      "\\w*sleep\\w*|\\w*time|monotonic|perf_counter|now|is_set|empty|qsize|is_alive|locked|acquire|flock");
  static const RE2 kGivesNoAnswer(R"(^\s*(raise\b|throw\b|[\w.:>-]+\([^&]*$))", RE2::Latin1);
  return !RE2::FullMatch(name, kKnown) && !RE2::PartialMatch(line, kGivesNoAnswer);
}

// It follows the calls of functions in the same file.
PollingLoop JudgeLoop(const JobsSource& source, std::vector<std::string> lines) {
  static const RE2 kAsks(
      R"((?i)\bMPI_(Test\w*|Im?probe)\s*\(|\.(Test(all|any|some)?|Im?probe|is_completed|query)\(|(Event|Stream)Query\()",
      RE2::Latin1);
  static const RE2 kCall(R"(([A-Za-z_]\w*)\s*\()", RE2::Latin1);
  static const RE2 kGoesThroughItems(R"(^\s*for\b[^(]*\bin\b)", RE2::Latin1);
  if (HasCollectiveInEachRound(lines)) return PollingLoop::kAsksNoRank;
  // Any loop of steps has calls that cannot be followed.
  const bool looks_like_polling =
      lines.size() <= kMostLinesOfPollingLoop && !RE2::PartialMatch(lines[0], kGoesThroughItems);
  bool may_ask = false;
  std::set<std::string> followed;
  for (size_t at = 0; at < lines.size(); ++at) {
    const std::string line = lines[at];
    if (RE2::PartialMatch(line, kAsks)) return PollingLoop::kAsks;
    if (!looks_like_polling) continue;
    re2::StringPiece rest(line);
    for (std::string name; RE2::FindAndConsume(&rest, kCall, &name);) {
      if (followed.contains(name)) continue;
      const std::vector<std::string> definition =
          followed.size() < kMostFunctionsFollowed ? source.Definition(name) : std::vector<std::string>();
      if (!definition.empty()) followed.insert(name);
      lines.insert(lines.end(), definition.begin(), definition.end());
      may_ask = may_ask || (definition.empty() && MayAsk(name, line));
    }
  }
  return may_ask && std::ranges::none_of(lines, IsCollective) ? PollingLoop::kUnknown
                                                              : PollingLoop::kAsksNoRank;
}

}  // namespace

PollingLoop ReadPollingLoop(int64_t pid, ThreadStack thread) {
  // The sleep may be in a helper, and the loop in its caller.
  for (int callers = 0; callers <= kMostCallersFollowed; ++callers) {
    const StackFrame* frame = JobsFrameOf(thread);
    if (frame == nullptr) return callers > 0 ? PollingLoop::kAsksNoRank : PollingLoop::kUnknown;
    const JobsSource source(pid, frame);
    if (source.is_missing()) return PollingLoop::kUnknown;
    if (std::vector<std::string> loop = source.Loop(); !loop.empty())
      return JudgeLoop(source, std::move(loop));
    thread.frames.erase(thread.frames.begin(), thread.frames.begin() + (frame - thread.frames.data()) + 1);
  }
  return PollingLoop::kAsksNoRank;
}

bool StepsWithRanks(int64_t pid, const ThreadStack& thread) {
  return HasCollectiveInEachRound(JobsSource(pid, JobsFrameOf(thread)).Loop());
}

bool LoopsForEver(int64_t pid, const ThreadStack& thread) {
  static const RE2 kEndless(
      R"(^\s*(?:if\b.*\)\s*)?(?:while\s*\(?\s*(?:True|true|1)\s*[):]|for\s*\([^;]*;\s*;[^)]*\)|for \w+ in (?:itertools\.)?count\(\):)(.*))",
      RE2::Latin1);
  static const RE2 kWayOut(R"(\b(break|return|goto|raise|throw|yield|await|assert)\b|\w\s*\()", RE2::Latin1);
  std::vector<std::string> loop = JobsSource(pid, JobsFrameOf(thread)).Loop();
  std::string rest_of_head;
  if (loop.empty() || !RE2::PartialMatch(loop[0], kEndless, &rest_of_head)) return false;
  loop[0] = rest_of_head;
  return std::ranges::none_of(loop, [](const std::string& line) { return RE2::PartialMatch(line, kWayOut); });
}

}  // namespace gpuvet::profile
