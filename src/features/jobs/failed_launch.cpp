#include "features/jobs/failed_launch.h"

#include <algorithm>

#include "base/format.h"
#include "base/host_range.h"
#include "features/jobs/summary.h"
#include "findings/catalogue.h"

namespace gpuvet::jobs {
namespace {

// Slurm stores its error 4022, "Job prolog failed", as a status of wait(), which reads as this signal.
constexpr int64_t kSignalOfFailedProlog = 54;
constexpr int64_t kLongestPrologMs = 300'000;
constexpr int64_t kEndsAfterDrainMs = 30'000;
constexpr int64_t kDrainSlackMs = 2000;

bool MayHaveFailedToLaunch(const TaskRun& run) {
  const bool was_ended =
      run.state == "CANCELLED" || run.state == "REQUEUED" || run.signal == kSignalOfFailedProlog;
  return was_ended && run.has_started() && run.end_unix_ms - run.start_unix_ms <= kLongestPrologMs;
}

bool IsOfProlog(const NodeDrain& drain) { return drain.reason.starts_with("Prolog error"); }

}  // namespace

void FindDrainsAtLaunch(const SlurmRuns& slurm, std::vector<Task>& tasks) {
  std::optional<std::vector<NodeDrain>> drains;
  for (Task& task : tasks) {
    for (TaskRun& run : task.runs) {
      if (!MayHaveFailedToLaunch(run)) continue;
      if (!drains) drains = slurm.Drains();
      const std::vector<std::string> nodes = ExpandHosts(run.nodes).value_or({});
      const auto drain = std::ranges::find_if(*drains, [&](const NodeDrain& one) {
        return (IsOfProlog(one) || one.reason.starts_with("gpuvet:")) &&
               one.since_unix_ms >=
                   std::max(run.start_unix_ms - kDrainSlackMs, run.end_unix_ms - kEndsAfterDrainMs) &&
               one.since_unix_ms <= run.end_unix_ms + kDrainSlackMs &&
               std::ranges::count(nodes, one.node) > 0 &&
               (IsOfProlog(one) || std::ranges::count(run.records, one.node, &JobRecord::node) == 0);
      });
      if (drain != drains->end()) run.drain = *drain;
    }
  }
}

bool IsHeldAfterFailedLaunch(const Task& task) {
  return task.runs.back().state == "PENDING" && task.runs.back().reason == "launch failed requeued held";
}

std::optional<Finding> FailedLaunchOf(const Task& task, int64_t log_lines) {
  const TaskRun& run = task.told();
  const bool is_certain = run.signal == kSignalOfFailedProlog && MayHaveFailedToLaunch(run);
  const bool is_held = IsHeldAfterFailedLaunch(task);
  // A node can also be drained under a job that runs, but such a job has printed more than the
  // one line that Slurm may write about the prolog.
  const bool has_drain = run.drain && (log_lines <= 1 || is_held);
  if (!is_certain && !is_held && !has_drain) return std::nullopt;
  Finding finding = MakeFinding("slurm.prolog-failed/launch");
  if (!is_certain && !(is_held && has_drain)) finding.confidence = Confidence::kLikely;
  finding.evidence.push_back({"Slurm", is_held ? task.runs.back().reason : DescribeState(run)});
  if (run.drain) {
    finding.hosts.emplace().push_back(run.drain->node);
    finding.evidence.push_back(
        {"Slurm", Format("{} was drained then, with the reason {}", run.drain->node, run.drain->reason)});
  }
  if (is_held) {
    finding.fix.insert(finding.fix.begin(),
                       {"Slurm holds the job until you release it:", "$ scontrol release " + run.label});
  } else if (&run == &task.runs.back()) {
    finding.fix.insert(finding.fix.begin(), "The job itself needs no change: run it again.");
  }
  return finding;
}

}  // namespace gpuvet::jobs
