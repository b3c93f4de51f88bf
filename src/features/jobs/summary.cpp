#include "features/jobs/summary.h"

#include "base/encoding.h"
#include "base/format.h"
#include "base/host_range.h"
#include "features/jobs/failed_launch.h"
#include "features/jobs/use_findings.h"

namespace gpuvet::jobs {
namespace {

// "GPU 3 (0000:86:00.0) of gpu07", as far as that is known.
std::string PlaceOf(const Finding& finding) {
  std::string host = finding.hosts && finding.hosts->size() == 1 ? finding.hosts->front() : "";
  if (!finding.gpu) return host;
  return finding.gpu->Label() + (host.empty() ? "" : " of " + host);
}

std::string OnPlace(const Finding& finding) {
  return PlaceOf(finding).empty() ? "" : " on " + PlaceOf(finding);
}

std::string Sentence(std::string_view text) { return Format("{}{}", text, text.ends_with('.') ? "" : "."); }

std::string Culprits(const Explained& lead) {
  constexpr size_t kLongestRankList = 100;
  if (lead.culprit_ranks.empty()) return "";
  const std::string ranks = Shorten(FoldNumbers(lead.culprit_ranks), kLongestRankList);
  return lead.culprit_ranks.size() == 1 ? Format(" Rank {} is at fault.", ranks)
                                        : Format(" Ranks {} are at fault.", ranks);
}

std::string AdviceAfterFault(const TaskStory& story) {
  const TaskRun& run = story.task.told();
  if (&run != &story.task.runs.back()) return "The job is not at fault, and is queued again.";
  if (run.goes_on()) return "The job still runs, and is not at fault. Cancel it and run it again.";
  if (run.state == "COMPLETED")
    return "The job completed, but check its results. If they are bad, run it again.";
  return "The job is not at fault, and can be run again.";
}

std::string HowItWent(const TaskRun& run) {
  if (run.goes_on()) return "is running";
  return run.state == "COMPLETED" ? "completed" : "has ended";
}

std::string HealthyUse(const TaskRun& run) {
  const RunUse use = UseOf(run);
  if (use.gpus == 0) return "It has no GPU.";
  if (use.measured == 0) return "The use of its GPUs was not measured.";
  const std::string which = use.measured == use.gpus
                                ? "its " + Count(use.gpus, "GPU")
                                : Format("the {} of its {} GPUs that were measured", use.measured, use.gpus);
  return Format("The mean use of {} is {}%.", which, (use.sum_permille / use.measured + 5) / 10);
}

std::string WithoutFinding(const TaskStory& story) {
  const TaskRun& run = story.task.told();
  if (story.outcome == Outcome::kPending)
    return Format("Job {} has not started{}.", run.label, run.reason.empty() ? "" : ": " + run.reason);
  if (story.outcome == Outcome::kUnknown) {
    return Format("Job {} {}. No failure was found, but too little is known to call it healthy.", run.label,
                  HowItWent(run));
  }
  if (run.goes_on())
    return Format("Job {} is running, and is healthy so far. {}", run.label, HealthyUse(run));
  if (run.state == "COMPLETED")
    return Format("Job {} completed, and was healthy. {}", run.label, HealthyUse(run));
  return Format("Job {} has ended, and by its log and its records it was healthy. {}", run.label,
                HealthyUse(run));
}

std::string OfWaste(const TaskStory& story) {
  const TaskRun& run = story.task.told();
  const RunUse use = UseOf(run);
  std::string waste = "used its GPUs little";
  if (use.idle > 0)
    waste = use.gpus == 1 ? "left its GPU idle" : Format("left {} of its {} GPUs idle", use.idle, use.gpus);
  return Format("Job {} {}, but {}{}.", run.label, HowItWent(run), run.goes_on() ? "so far has " : "", waste);
}

std::string OfFailedLaunch(const TaskStory& story) {
  const TaskRun& run = story.task.told();
  std::string next = &run == &story.task.runs.back() ? "can be run again" : "is queued again";
  if (IsHeldAfterFailedLaunch(story.task)) next = "is held until you release it";
  return Format("Job {} did not start, because its launch failed{}. The job is not at fault, and {}.",
                run.label, OnPlace(story.findings[0].finding), next);
}

std::string OfStop(const TaskStory& story) {
  const TaskRun& run = story.task.told();
  if (story.findings[0].finding.id == "slurm.preempted")
    return Format("Job {} was preempted or queued again, and is not at fault.", run.label);
  return Format("Job {} was cancelled{}.", run.label, run.has_started() ? "" : " before it started");
}

}  // namespace

std::string Summarise(const TaskStory& story) {
  if (story.outcome >= Outcome::kUnknown) return WithoutFinding(story);
  const TaskRun& run = story.task.told();
  const Explained& lead = story.findings.at(0);
  const std::string title = Sentence(lead.finding.title);
  switch (story.outcome) {
    case Outcome::kHardware:
      return Format("The hardware failed under job {}{}. {} {}", run.label, OnPlace(lead.finding), title,
                    AdviceAfterFault(story));
    case Outcome::kCluster:
      if (FailedLaunchOf(story.task, story.log.lines)) return OfFailedLaunch(story);
      return Format("The cluster failed under job {}{}. {} Tell its admins. It may work if you run it again.",
                    run.label, OnPlace(lead.finding), title);
    case Outcome::kError:
      if (run.goes_on() || run.state == "COMPLETED") {
        return Format("Job {} {}, but its log shows an error of its own. {}{}", run.label, HowItWent(run),
                      title, Culprits(lead));
      }
      if (lead.finding.id == "scheduler.job-exited")
        return Format("Job {} {}, and no cause was found.", run.label, DescribeState(run));
      return Format("Job {} ended with an error of its own. {}{}", run.label, title, Culprits(lead));
    case Outcome::kHang:
      return Format("Job {} {}{}. {}{}", run.label, run.goes_on() ? "hangs" : "hung",
                    run.state == "TIMEOUT" ? ", until its time limit ended it" : "", title, Culprits(lead));
    case Outcome::kLimit:
      return Format("Job {} reached its {} limit.", run.label,
                    lead.finding.id.ends_with(".time-limit") ? "time" : "memory");
    case Outcome::kStopped: return OfStop(story);
    case Outcome::kThrottled:
      return Format("Job {} {}, but {} was throttled, which slowed it.", run.label, HowItWent(run),
                    PlaceOf(lead.finding));
    case Outcome::kIdle: return OfWaste(story);
    default: return Format("Job {} {}, with a warning. {}", run.label, HowItWent(run), title);
  }
}

std::string Summarise(const std::string& id, const std::vector<TaskStory>& tasks) {
  constexpr auto kPhrases =
      Names("hit by the hardware", "hit by a fault of the cluster", "with an error of their own", "hung",
            "at a limit", "stopped", "throttled", "with idle GPUs", "with a warning", "not known well enough",
            "healthy", "not started");
  static_assert(kPhrases.size() == NamesOf(Outcome{}).size());
  std::vector<std::string> parts;
  for (size_t i = 0; i < kPhrases.size(); ++i) {
    if (const auto count = std::ranges::count(tasks, static_cast<Outcome>(i), &TaskStory::outcome))
      parts.push_back(Format("{} {}", count, kPhrases.at(i)));
  }
  return Format("Job {} has {}: {}.", id,
                Count(std::ssize(tasks), tasks[0].task.told().is_array_task() ? "task" : "part"),
                Join(parts, ", "));
}

std::string DescribeState(const TaskRun& run) {
  if (run.state != "FAILED") return run.state;
  if (run.signal > 0) return Format("FAILED by signal {}", *run.signal);
  return run.exit_status ? Format("FAILED with exit status {}", *run.exit_status) : run.state;
}

}  // namespace gpuvet::jobs
