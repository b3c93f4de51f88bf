#include "features/profile/analysis/overview.h"

#include <algorithm>

#include "base/format.h"
#include "features/profile/analysis/phases.h"
#include "features/profile/analysis/straggler.h"

namespace gpuvet::profile {
namespace {

// What the slowest step did for longer than a usual one. What it did longest may be what every step does.
const std::pair<const Doing, DoingTime>* LargestExcess(const Lead& lead) {
  const Steps& steps = lead.steps.value();
  const auto excess_us = [&](const std::pair<const Doing, DoingTime>& entry) {
    const auto in_all = lead.work.doings.find(entry.first);
    const int64_t usual_us =
        in_all == lead.work.doings.end() ? 0 : in_all->second.wall_us / steps.steady_count;
    return std::pair(entry.second.wall_us - usual_us, entry.second.wall_us);
  };
  const auto largest = std::ranges::max_element(steps.slowest.doings, {}, excess_us);
  return largest == steps.slowest.doings.end() ? nullptr : &*largest;
}

std::optional<Overview::StepsRow> StepsRowOf(const Profile& profile, std::vector<Pacer> pacers) {
  std::erase_if(pacers, [](const Pacer& pacer) { return !pacer.lead->steps; });
  if (pacers.empty()) return std::nullopt;
  const auto steps_of = [](const Pacer& pacer) -> const Steps& { return pacer.lead->steps.value(); };
  std::ranges::stable_sort(pacers, {}, [&](const Pacer& pacer) { return steps_of(pacer).count; });
  const Steps& usual = steps_of(pacers[pacers.size() / 2]);
  Overview::StepsRow row{
      usual.told_by, usual.count, usual.median_us,
      std::ranges::max(pacers, {}, [&](const Pacer& one) { return steps_of(one).slowest.wall_us(); })};
  const Phase& slowest = row.slowest().slowest;
  if (const auto* largest = LargestExcess(*row.of_slowest.lead);
      largest != nullptr && largest->second.node != 0) {
    const std::string doing = NameOfDoing(profile, largest->first);
    row.slowest_did =
        Format("{}% in {}{}", 100 * largest->second.wall_us / slowest.wall_us(),
               NameWithCaller(profile, largest->second.node), doing.empty() ? "" : ", " + doing);
  }
  return row;
}

Overview::PhaseRow PhaseRowOf(const Profile& profile, const std::vector<Pacer>& pacers, std::string_view name,
                              Phase Lead::*member) {
  Overview::PhaseRow row{name};
  std::map<Doing, Overview::DoingRow> doings;
  for (const Pacer& pacer : pacers) {
    const Phase& phase = pacer.lead->*member;
    row.wall_us += phase.wall_us();
    for (const auto& [doing, time] : phase.doings)
      doings.try_emplace(doing, Overview::DoingRow{time.node}).first->second.wall_us += time.wall_us;
  }
  for (auto& [doing, sum] : doings) {
    row.doings.push_back({sum.node, NameOfDoing(profile, doing), sum.wall_us / std::ssize(pacers),
                          100 * static_cast<double>(sum.wall_us) / static_cast<double>(row.wall_us)});
  }
  std::ranges::stable_sort(row.doings, {}, [](const Overview::DoingRow& one) { return -one.percent; });
  row.wall_us /= std::ssize(pacers);
  return row;
}

std::vector<Overview::ProcessRow> ProcessRowsOf(const Profile& profile) {
  std::vector<Overview::ProcessRow> rows;
  for (const Run& run : profile.runs) {
    std::map<int64_t, Overview::ProcessRow> by_pid;
    for (const Thread& thread : run.threads) {
      Overview::ProcessRow& row =
          by_pid.try_emplace(thread.pid, Overview::ProcessRow{&run, &thread}).first->second;
      if (thread.is_main()) row.main = &thread;
      row.cpu_us += thread.total.cpu_us;
    }
    for (auto& [pid, row] : by_pid) {
      if (const auto process = run.processes.find(pid);
          process != run.processes.end() && !process->second.memory.empty())
        row.most_resident_kib =
            std::ranges::max(process->second.memory, {}, &Process::Memory::resident_kib).resident_kib;
      rows.push_back(row);
    }
  }
  std::ranges::stable_sort(rows, {}, [](const Overview::ProcessRow& row) { return -row.cpu_us; });
  return rows;
}

}  // namespace

Overview::Overview(const Profile& profile) : processes(ProcessRowsOf(profile)) {
  const std::vector<Pacer> pacers = PacersOf(profile);
  if (pacers.empty()) return;
  if (AreRanksOfOneJob(pacers)) ranks = pacers;
  steps = StepsRowOf(profile, pacers);
  const bool has_loop = std::ranges::any_of(pacers, [](const Pacer& pacer) { return pacer.lead->has_loop; });
  phases = {PhaseRowOf(profile, pacers, "start-up", &Lead::start_up),
            PhaseRowOf(profile, pacers, has_loop ? "steps" : "run", &Lead::work),
            PhaseRowOf(profile, pacers, "end", &Lead::end)};
  std::erase_if(phases, [](const PhaseRow& row) { return row.doings.empty(); });
}

}  // namespace gpuvet::profile
