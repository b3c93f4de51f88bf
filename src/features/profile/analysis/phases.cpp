#include "features/profile/analysis/phases.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "base/format.h"
#include "features/profile/analysis/steps.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kLongestFunctionName = 80;
// Other work of this length ends a stretch of one doing.
constexpr int64_t kLongestBreakUs = 3000;

std::string ShortNameOf(const Function& function) {
  if (std::string known = OperatorOf(function.name); !known.empty()) return known;
  std::string_view name = function.name;
  const size_t arguments = name.find(
      '(', name.starts_with("(anon") || Contains(name, "::(anon") ? name.find("namespace)") + 1 : 1);
  if (name.ends_with(')') || name.ends_with(" const")) name = name.substr(0, arguments);
  return Shorten(Printable(name), kLongestFunctionName);
}

// Whatever else a function that saves a checkpoint writes is part of that.
void JoinCheckpoints(Phase& phase) {
  for (auto& [doing, time] : phase.doings) {
    if (doing.activity != Activity::kCheckpoint) continue;
    if (const auto io = phase.doings.extract({doing.function, Activity::kIo, doing.caller})) {
      time.wall_us += io.mapped().wall_us;
      time.wait_us += io.mapped().wait_us;
    }
  }
}

}  // namespace

std::pair<Doing, uint32_t> DoingOf(const Profile& profile, uint32_t node) {
  const StackTraits& stack = profile.stacks[node];
  if (stack.own_node == 0 && stack.activity != Activity::kOwnWork) return {{0, stack.activity}, 0};
  for (uint32_t outer = node; outer != 0 && stack.own_node == 0; outer = profile.nodes[outer].parent) {
    // What it calls to free the job's objects means nothing to a user.
    if (profile.FunctionOf(outer).name.starts_with("Py_Finalize"))
      return {{profile.frames[profile.nodes[outer].frame].function}, outer};
  }
  const uint32_t own = profile.OwnNodeOf(node);
  const auto function_at = [&](uint32_t at) { return profile.frames[profile.nodes[at].frame].function; };
  Doing doing{function_at(own), stack.activity, function_at(CallerOf(profile, own))};
  if (stack.activity != Activity::kOwnWork) return {doing, own};
  // The outermost call that tells something. A module's call and a decorator do not.
  for (uint32_t inner = node; inner != own; inner = profile.nodes[inner].parent) {
    const Function& function = profile.FunctionOf(inner);
    if (!profile.traits[function_at(inner)].is_plumbing && !function.name.starts_with('[') &&
        !Contains(function.name, "<locals>") &&
        (function.is_python || profile.functions[doing.function].home != function.home))
      doing.callee = function_at(inner);
  }
  return {doing, own};
}

Phase PhaseOf(const Profile& profile, const WallTrack& track, int64_t from_us, int64_t to_us) {
  struct Tally {
    DoingTime time;
    std::map<uint32_t, int64_t> by_node_us;
    int64_t stretch_from_us = 0;
    int64_t stretch_to_us = INT64_MIN / 2;
  };
  Phase phase{from_us, to_us};
  std::map<Doing, Tally> tallies;
  std::unordered_map<uint32_t, std::pair<Tally*, int64_t*>> by_node;
  const std::vector<Moment>& moments = track.moments();
  for (size_t place = track.PlaceAt(from_us); place < moments.size() && track.StartUs(place) < to_us;
       ++place) {
    const Moment& moment = moments[place];
    const int64_t start_us = std::max(track.StartUs(place), from_us);
    const int64_t end_us = std::min(moment.end_us, to_us);
    const auto [known, is_new] = by_node.try_emplace(moment.node);
    if (is_new) {
      const auto [doing, own] = DoingOf(profile, moment.node);
      known->second = {&tallies[doing], &tallies[doing].by_node_us[own]};
    }
    Tally& tally = *known->second.first;
    *known->second.second += end_us - start_us;
    tally.time.wall_us += end_us - start_us;
    tally.time.wait_us += moment.is_wait() ? end_us - start_us : 0;
    tally.time.cpu_us += std::min<int64_t>(moment.cpu_us, end_us - start_us);
    phase.cpu_us += std::min<int64_t>(moment.cpu_us, end_us - start_us);
    if (start_us - tally.stretch_to_us > kLongestBreakUs) tally.stretch_from_us = start_us;
    tally.stretch_to_us = end_us;
    if (end_us - tally.stretch_from_us > tally.time.longest_to_us - tally.time.longest_from_us) {
      tally.time.longest_from_us = tally.stretch_from_us;
      tally.time.longest_to_us = end_us;
    }
  }
  for (auto& [doing, tally] : tallies) {
    tally.time.node =
        std::ranges::max_element(tally.by_node_us, {}, [](const auto& entry) { return entry.second; })->first;
    if (tally.time.wall_us > 0) phase.doings[doing] = tally.time;
  }
  JoinCheckpoints(phase);
  return phase;
}

const std::pair<const Doing, DoingTime>* LargestDoing(const Phase& phase, std::optional<Activity> activity) {
  const std::pair<const Doing, DoingTime>* largest = nullptr;
  for (const auto& entry : phase.doings) {
    if (activity && entry.first.activity != *activity) continue;
    if (largest == nullptr || entry.second.wall_us > largest->second.wall_us) largest = &entry;
  }
  return largest;
}

uint32_t CallerOf(const Profile& profile, uint32_t node) {
  const bool is_root = profile.stacks[node].own_node != node;
  return is_root ? 0 : profile.stacks[profile.nodes[node].parent].own_node;
}

std::string NameWithCaller(const Profile& profile, uint32_t node) {
  const uint32_t caller = CallerOf(profile, node);
  const std::string& name = profile.FunctionOf(caller).name;
  if (caller == 0 || name == "<module>" || name == "main" || name == kProfilerStep || name.ends_with("__"))
    return NameOfNode(profile, node);
  return Format("{}, called from {}", NameOfNode(profile, node), NameOfNode(profile, caller));
}

std::string NameOfNode(const Profile& profile, uint32_t node) {
  if (node == 0) return {};
  const Frame& place = profile.frames[profile.nodes[node].frame];
  const std::string name = ShortNameOf(profile.functions[place.function]);
  return place.line == 0 ? name : Format("{} ({}:{})", name, Printable(BaseName(place.file)), place.line);
}

std::string NameOfDoing(const Profile& profile, const Doing& doing) {
  return doing.callee != 0 ? ShortNameOf(profile.functions[doing.callee])
                           : std::string(NameOf(doing.activity));
}

}  // namespace gpuvet::profile
