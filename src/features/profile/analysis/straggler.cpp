#include "features/profile/analysis/straggler.h"

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "base/format.h"
#include "features/profile/analysis/phases.h"
#include "findings/catalogue.h"

namespace gpuvet::profile {
namespace {

// A straggler waits for this much less of the time than is usual, and for at most this share of the usual.
constexpr double kLeastStragglingPercent = 10;
constexpr double kMostShareOfUsualWait = 0.6;
constexpr double kLeastTimesTheEffort = 1.1;
constexpr double kLeastStarvedPercent = 35;
constexpr size_t kLongestKernelName = 70;
constexpr size_t kMostCulpritsNamed = 8;

// With NCCL, a collective returns at once, and the rank waits where it next needs its GPU.
bool IsWaitForRanks(Activity activity) {
  return activity == Activity::kRanks || activity == Activity::kGpuSync;
}

double ComputePercent(const Pacer& pacer) {
  return pacer.GpuPercent([](const GpuTime& time) { return time.compute_ns; });
}

double WaitingPercent(const Pacer& pacer) {
  return pacer.WaitingPercent() +
         (pacer.Gpus().empty() ? pacer.PercentOf(pacer.lead->work.TimeUs(Activity::kGpuSync)) : 0);
}

// The share of its work for which it had been woken and had no CPU yet, by the readings inside that time.
double LateWakePercent(const Pacer& pacer) {
  const std::vector<Thread::LateWakes>& readings = pacer.thread().late_wakes;
  if (readings.size() < 2) return 0;
  const auto first_from = [&](int64_t time_us) {
    return std::ranges::lower_bound(readings, time_us, {}, &Thread::LateWakes::time_us);
  };
  const auto first = std::min(first_from(pacer.lead->work.from_us), readings.end() - 2);
  const auto last = std::max(first_from(pacer.lead->work.to_us), first + 2) - 1;
  return 100 * static_cast<double>(std::max<int64_t>(last->total_us - first->total_us, 0)) /
         static_cast<double>(last->time_us - first->time_us);
}

// Its own work and waits, without the time in which it had no CPU.
double EffortPercent(const Pacer& pacer) {
  int64_t cpu_us = 0;
  int64_t own_waits_us = 0;
  int64_t all_waits_us = 0;
  for (const auto& [doing, time] : pacer.lead->work.doings) {
    all_waits_us += time.wait_us;
    if (IsWaitForRanks(doing.activity)) continue;
    cpu_us += time.cpu_us;
    own_waits_us += time.wait_us;
  }
  // It is not known which waits ended late, so each is shortened alike.
  const double late_part =
      all_waits_us > 0 ? std::min(LateWakePercent(pacer) / pacer.PercentOf(all_waits_us), 1.0) : 0;
  return pacer.PercentOf(cpu_us) + (1 - late_part) * pacer.PercentOf(own_waits_us);
}

struct Excess {
  Doing doing;
  double percent = 0;
  double usual_percent = 0;
};

double PercentIn(const Pacer& pacer, const Doing& doing) {
  const auto found = pacer.lead->work.doings.find(doing);
  return found == pacer.lead->work.doings.end() ? 0 : pacer.PercentOf(found->second.wall_us);
}

// What it does more of than the others, the most first.
std::vector<Excess> ExcessesOf(const Pacer& culprit, const std::vector<Pacer>& others) {
  std::vector<Excess> excesses;
  for (const auto& [own, time] : culprit.lead->work.doings) {
    const Doing doing = own;
    if (IsWaitForRanks(doing.activity) || culprit.PercentOf(time.wall_us) < 1) continue;
    excesses.push_back({doing, culprit.PercentOf(time.wall_us),
                        MeanOf(others, [&](const Pacer& other) { return PercentIn(other, doing); })});
  }
  std::ranges::stable_sort(excesses, {}, [](const Excess& one) { return one.usual_percent - one.percent; });
  return excesses;
}

// "rank 2 and rank 5". It fills in the finding's culprits too.
std::string NameCulprits(const std::vector<Pacer>& culprits, Slowdown& slowdown) {
  std::vector<std::string> names;
  for (const Pacer& culprit : culprits) {
    if (culprit.lead->rank) slowdown.culprit_ranks.push_back(*culprit.lead->rank);
    if (names.size() < kMostCulpritsNamed) names.push_back(culprit.Label());
  }
  if (culprits.size() > names.size()) names.push_back(Format("{} more", culprits.size() - names.size()));
  if (names.size() == 1) return names[0];
  return Format("{} and {}", Join({names.begin(), names.end() - 1}, ", "), names.back());
}

std::string Capitalised(std::string text) {
  text[0] = static_cast<char>(std::toupper(text[0]));
  return text;
}

void BlameGpu(const Pacer& culprit, const std::vector<Pacer>& others, Slowdown& slowdown) {
  const GpuUse& gpu = *culprit.Gpus().at(0);
  const Finding advice = MakeFinding("slow.straggler/gpu");
  slowdown.finding.action = advice.action;
  slowdown.finding.fix = advice.fix;
  slowdown.finding.cause =
      Format("The GPU of {} ({}) computes for {:.0f}% of the time, and the others' for {:.0f}%.",
             culprit.Label(), gpu.gpu, ComputePercent(culprit), MeanOf(others, ComputePercent));
  slowdown.spot =
      culprit.SpotOf({.longest_from_us = gpu.work.from_ns / 1000, .longest_to_us = gpu.work.to_ns / 1000});
  const auto usual_ns = [&](const std::string& kernel) {
    return MeanOf(others, [&](const Pacer& other) {
      const std::vector<const GpuUse*> gpus = other.Gpus();
      return gpus.empty() || !gpus[0]->longest_kernels_ns.contains(kernel)
                 ? 0
                 : gpus[0]->longest_kernels_ns.at(kernel);
    });
  };
  const auto most = std::ranges::max_element(gpu.longest_kernels_ns, {}, [&](const auto& entry) {
    return static_cast<double>(entry.second) - usual_ns(entry.first);
  });
  if (most == gpu.longest_kernels_ns.end()) return;
  slowdown.finding.cause +=
      Format(" Its kernel {} takes {}", Shorten(Printable(most->first), kLongestKernelName),
             FormatShortTime(static_cast<double>(most->second)));
  slowdown.finding.cause +=
      usual_ns(most->first) > 0 ? Format(", against {}.", FormatShortTime(usual_ns(most->first))) : ".";
}

void BlameFunction(const Profile& profile, const Pacer& culprit, const Excess& most, Slowdown& slowdown) {
  const DoingTime& time = culprit.lead->work.doings.at(most.doing);
  std::string doing = NameOfDoing(profile, most.doing);
  if (time.node != 0)
    doing = NameWithCaller(profile, time.node) + (doing.empty() ? "" : Format(" ({})", doing));
  slowdown.finding.cause =
      Format("{} spends {:.0f}% in {}, where the others spend {:.0f}%.", Capitalised(culprit.Label()),
             most.percent, doing.empty() ? "places that were not seen" : doing, most.usual_percent);
  if (2 * (most.percent - most.usual_percent) < slowdown.percent)
    slowdown.finding.cause += " The rest is spread over its other work.";
  PointAt(profile, culprit.SpotOf(time), slowdown);
}

}  // namespace

bool AreRanksOfOneJob(const std::vector<Pacer>& pacers) {
  const auto same_rank = [](const Pacer& a, const Pacer& b) {
    return a.lead->rank == b.lead->rank && (a.lead->rank || a.run != b.run);
  };
  return pacers.size() > 1 && std::ranges::adjacent_find(pacers, same_rank) == pacers.end();
}

std::optional<Straggling> FindStragglers(const Profile& profile, const std::vector<Pacer>& pacers) {
  if (!AreRanksOfOneJob(pacers)) return std::nullopt;
  std::vector<double> waits;
  waits.reserve(pacers.size());
  for (const Pacer& pacer : pacers) waits.push_back(WaitingPercent(pacer));
  const Pacer& slowest = pacers[static_cast<size_t>(std::ranges::min_element(waits) - waits.begin())];
  std::ranges::sort(waits);
  const double usual = waits[waits.size() / 2];
  if (usual - waits[0] < kLeastStragglingPercent || waits[0] > kMostShareOfUsualWait * usual)
    return std::nullopt;

  Straggling found;
  for (const Pacer& pacer : pacers)
    (WaitingPercent(pacer) < waits[0] + (usual - waits[0]) / 3 ? found.culprits : found.others)
        .push_back(pacer);
  const double percent = MeanOf(found.others, WaitingPercent) - MeanOf(found.culprits, WaitingPercent);
  const std::vector<Excess> excesses = ExcessesOf(slowest, found.others);
  const bool is_gpu = !slowest.Gpus().empty() &&
                      2 * (ComputePercent(slowest) - MeanOf(found.others, ComputePercent)) >= percent;
  if (excesses.empty() && !is_gpu) return std::nullopt;
  // Ranks that share CPUs get them unevenly by chance.
  const bool is_starved = slowest.Gpus().empty() && !slowest.IsTraced() &&
                          EffortPercent(slowest) < kLeastTimesTheEffort * MeanOf(found.others, EffortPercent);
  if (is_starved && percent < kLeastStarvedPercent) return std::nullopt;
  Slowdown names;
  const std::string culprits = NameCulprits(found.culprits, names);
  found.slowdown = SlowdownOf("slow.straggler", found.others, percent, "waits for " + culprits);
  if (found.slowdown.lost_us < slowest.LeastLostUs()) return std::nullopt;
  found.slowdown.culprit_ranks = std::move(names.culprit_ranks);

  if (is_gpu) {
    BlameGpu(slowest, found.others, found.slowdown);
  } else {
    BlameFunction(profile, slowest, excesses[0], found.slowdown);
    if (is_starved)
      found.slowdown.finding.cause += " It has no more work than they have, but gets less of a CPU.";
  }
  found.slowdown.finding.cause +=
      Format(" That costs {} {}.",
             found.others.size() == 1 ? found.others[0].Label()
                                      : Format("each of the other {} ranks", found.others.size()),
             FormatTime(found.slowdown.lost_us));
  return found;
}

}  // namespace gpuvet::profile
