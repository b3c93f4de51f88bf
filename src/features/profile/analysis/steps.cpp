#include "features/profile/analysis/steps.h"

#include <re2/re2.h>

#include <algorithm>

#include "base/format.h"
#include "features/profile/analysis/stack_loop.h"
#include "features/profile/record_kinds.h"

namespace gpuvet::profile {
namespace {

std::optional<Loop> LoopOfRanges(const Run& run, size_t thread) {
  static const RE2 kStep(
      R"((?i)(?:profiler|train(?:ing)?|global|time|main)?[ _]?(?:step|iter(?:ation)?|batch)[ _#:=]*\d*)");
  static const RE2 kNumber(R"([ _#:=]*\d+$)");
  std::map<std::string, Loop> by_name;
  std::unordered_map<std::string_view, Loop*> loops;
  for (const Range& range : run.ranges) {
    if (range.thread != thread || !range.length_us) continue;
    const auto [known, is_new] = loops.try_emplace(range.name);
    if (is_new && RE2::FullMatch(range.name, kStep)) {
      std::string stem = range.name;
      RE2::Replace(&stem, kNumber, "");
      known->second = &by_name[stem];
      known->second->told_by = Format("the range \"{}\"", stem);
    }
    if (known->second != nullptr)
      known->second->steps_us.emplace_back(range.start_us, range.start_us + *range.length_us);
  }
  // A range "step" may be that of the optimizer, inside a range "iteration".
  std::optional<Loop> longest;
  int64_t longest_us = 0;
  for (auto& [name, loop] : by_name) {
    std::ranges::sort(loop.steps_us);
    int64_t time_us = 0;
    for (const auto& [from_us, to_us] : loop.steps_us) time_us += to_us - from_us;
    loop.from_us = loop.steps_us.front().first;
    loop.to_us = loop.steps_us.back().second;
    // What lies between them, such as the wait for a batch, belongs to the step that follows.
    if (2 * time_us < loop.to_us - loop.from_us) {
      for (size_t i = 1; i < loop.steps_us.size(); ++i) loop.steps_us[i].first = loop.steps_us[i - 1].second;
    }
    if (name == kProfilerStep) return std::move(loop);
    if (time_us <= longest_us || loop.steps_us.size() < kFewestSteps) continue;
    longest = std::move(loop);
    longest_us = time_us;
  }
  return longest;
}

}  // namespace

std::optional<Loop> FindLoop(const Profile& profile, const Run& run, size_t thread) {
  if (std::optional<Loop> loop = run.has_all_ranges ? LoopOfRanges(run, thread) : std::nullopt) return loop;
  // A trace is often of one step, in which a model's layers repeat.
  return LoopOfStacks(profile, run.threads[thread], ValueIn(run.facts, fact::kSampler) == kTorchProfiler);
}

}  // namespace gpuvet::profile
