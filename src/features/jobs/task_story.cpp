#include "features/jobs/task_story.h"

#include "base/format.h"
#include "features/jobs/failed_launch.h"
#include "features/jobs/summary.h"
#include "features/jobs/tasks.h"
#include "features/jobs/use_findings.h"
#include "findings/catalogue.h"

namespace gpuvet::jobs {
namespace {

using Findings = std::vector<Explained>;

bool IsFailure(const Explained& one) { return one.finding.severity == Severity::kFail; }

bool NamesId(const Findings& findings, std::string_view id) {
  return std::ranges::any_of(
      findings, [&](const Explained& one) { return one.finding.id == id || NamesId(one.consequences, id); });
}

Outcome OutcomeOf(const Finding& finding) {
  constexpr auto kLimits = Names("slurm.time-limit", "scheduler.time-limit", "slurm.out-of-memory",
                                 "scheduler.resource-limit", "host.oom-kill");
  if (AnySelects(Names("slurm.cancelled", "scheduler.cancelled", "slurm.preempted"), finding.id))
    return Outcome::kStopped;
  if (finding.id == "job.gpu-throttled") return Outcome::kThrottled;
  if (AnySelects(Names("job.gpu-idle", "job.gpu-underused"), finding.id)) return Outcome::kIdle;
  if (finding.severity != Severity::kFail) return Outcome::kWarning;
  if (AnySelects(kLimits, finding.id)) return Outcome::kLimit;
  if (IsHang(finding)) return Outcome::kHang;
  if (finding.action == Action::kFixNode) return Outcome::kCluster;
  return finding.action > Action::kFixNode ? Outcome::kHardware : Outcome::kError;
}

bool IsHardwareFailure(const JobRecord& record, const Finding& fault) {
  const bool is_grave =
      fault.severity == Severity::kFail && fault.action >= Action::kFixNode && !IsThrottle(fault);
  return record.hardware_failed && (is_grave || &fault == record.faults.data());
}

Findings HardwareFailures(const TaskRun& run) {
  Findings findings;
  for (const JobRecord& record : run.records) {
    for (const Finding& fault : record.faults) {
      if (!IsHardwareFailure(record, fault)) continue;
      // A contained memory error leaves the GPU well, but it has ended the job.
      Finding& finding = findings.emplace_back(OnNode(fault, record.node)).finding;
      finding.severity = Severity::kFail;
      if (finding.action == Action::kFixJob) finding.action = Action::kNone;
    }
  }
  return findings;
}

// Such as an Xid that the job itself caused, or a link that had errors.
Findings LesserFaults(const TaskRun& run) {
  Findings findings;
  for (const JobRecord& record : run.records) {
    for (const Finding& fault : record.faults) {
      if (IsHardwareFailure(record, fault) || Selects("slowdown", fault.id)) continue;
      findings.emplace_back(OnNode(fault, record.node)).finding.severity =
          std::min(fault.severity, Severity::kWarn);
    }
  }
  return findings;
}

std::optional<FindingId> FindingOfState(std::string_view state) {
  if (state == "TIMEOUT" || state == "DEADLINE") return FindingId("slurm.time-limit");
  if (state == "OUT_OF_MEMORY") return FindingId("slurm.out-of-memory");
  if (state == "NODE_FAIL" || state == "BOOT_FAIL") return FindingId("slurm.node-failure");
  if (state == "PREEMPTED" || state.starts_with("REQUEUE")) return FindingId("slurm.preempted");
  if (state == "CANCELLED") return FindingId("slurm.cancelled");
  if (state == "FAILED" || state == "SPECIAL_EXIT") return FindingId("scheduler.job-exited");
  return std::nullopt;
}

// Moves what `follows` picks under the first finding.
void FoldUnderFirst(Findings& findings, const std::function<bool(const Explained&)>& follows) {
  Findings left;
  Findings& consequences = findings[0].consequences;
  for (size_t i = 1; i < findings.size(); ++i) {
    if (!follows(findings[i])) {
      left.push_back(std::move(findings[i]));
      continue;
    }
    Findings further = std::exchange(findings[i].consequences, {});
    further.insert(further.begin(), std::move(findings[i]));
    for (Explained& one : further) {
      if (one.finding.id != findings[0].finding.id) consequences.push_back(std::move(one));
    }
  }
  findings.resize(1);
  std::ranges::move(left, std::back_inserter(findings));
}

// Slurm knows better than the log how the job ended, but the log may know why.
void AddSlurmsVerdict(const TaskRun& run, const RunLog& log, Findings& findings) {
  const std::optional<FindingId> id = FindingOfState(run.state);
  if (!id) return;
  const bool has_failure = std::ranges::any_of(findings, IsFailure);
  const bool is_exit = id->text() == "scheduler.job-exited";
  const bool is_cause = id->text() == "slurm.out-of-memory" || id->text() == "slurm.node-failure";
  if (is_exit && has_failure) return;
  auto own = std::ranges::find(findings, id->text(),
                               [](const Explained& one) { return std::string_view(one.finding.id); });
  if (own == findings.end()) {
    if (NamesId(findings, id->text()) && !is_cause) return;
    own = findings.insert(own, {MakeFinding(*id)});
  }
  own->finding.evidence.push_back({"Slurm", DescribeState(run)});
  if (is_exit)
    own->finding.evidence.insert(own->finding.evidence.end(), log.unrecognised.begin(),
                                 log.unrecognised.end());
  const bool log_blames_hardware = OutcomeOf(findings[0].finding) == Outcome::kHardware;
  if (!is_cause || log_blames_hardware) return;
  std::rotate(findings.begin(), own, own + 1);
  FoldUnderFirst(findings, IsFailure);
}

// Slurm adds to the log of a job that it queues again, so the end of an earlier run may still lead there.
void DropEarlierRuns(const Task& task, Findings& findings) {
  const TaskRun& run = task.told();
  if (&run == task.runs.data() && run.restarts.value_or(0) == 0) return;
  if (&run != &task.runs.back()) return;
  const bool is_well = run.goes_on() || run.state == "COMPLETED";
  const std::optional<FindingId> own_end = FindingOfState(run.state);
  std::erase_if(findings, [&](const Explained& one) {
    const bool ends_a_run = AnySelects(Names("slurm.preempted", "slurm.node-failure"), one.finding.id);
    if (ends_a_run && own_end && own_end->text() == one.finding.id) return false;
    const bool is_earlier_fault = std::ranges::any_of(task.runs, [&](const TaskRun& earlier) {
      return &earlier != &run && NamesId(HardwareFailures(earlier), one.finding.id);
    });
    return ends_a_run || is_earlier_fault ||
           (is_well && IsFailure(one) && !(run.goes_on() && IsHang(one.finding)));
  });
}

void PutHardwareFirst(Findings hardware, Findings& findings) {
  for (Explained& one : hardware) {
    std::vector<std::string>& fix = one.finding.fix;
    fix.insert(fix.begin(), {"The job itself needs no change: run it again.", "For the cluster's admins:"});
  }
  findings.insert(findings.begin(), std::move(hardware[0]));
  FoldUnderFirst(findings, [](const Explained& one) { return one.finding.severity != Severity::kInfo; });
  std::erase_if(findings, [](const Explained& one) { return one.finding.action == Action::kFixJob; });
  findings.insert(findings.begin() + 1, std::make_move_iterator(hardware.begin() + 1),
                  std::make_move_iterator(hardware.end()));
}

void AddUse(const TaskRun& run, Findings& findings) {
  const bool has_failure = std::ranges::any_of(findings, IsFailure);
  const bool ran_out_of_time = has_failure && OutcomeOf(findings[0].finding) == Outcome::kLimit;
  std::ranges::move(ThrottledGpus(run), std::back_inserter(findings));
  // A job that fails or hangs leaves its GPUs idle for that reason.
  if (!has_failure || ran_out_of_time) std::ranges::move(WastedGpus(run), std::back_inserter(findings));
}

void AddEarlierFailures(const Task& task, Findings& findings) {
  for (const TaskRun& run : task.runs) {
    if (&run == &task.told()) break;
    for (Explained& one : HardwareFailures(run)) {
      one.finding.severity = Severity::kInfo;
      one.finding.fix = {"This ended an earlier run of the job, which was then queued again."};
      one.incident = 2;
      findings.push_back(std::move(one));
    }
  }
}

Findings FindingsOf(const Task& task, RunLog& log) {
  const TaskRun& run = task.told();
  Findings findings = std::exchange(log.findings, {});
  // Whatever its log has is then of an earlier run.
  if (std::optional<Finding> launch = FailedLaunchOf(task, log.lines);
      launch && HardwareFailures(run).empty()) {
    findings = {{std::move(*launch)}};
    AddEarlierFailures(task, findings);
    return findings;
  }
  DropEarlierRuns(task, findings);
  AddSlurmsVerdict(run, log, findings);
  std::stable_partition(findings.begin(), findings.end(), IsFailure);
  const auto is_time_limit = [](const Explained& one) { return one.finding.id.ends_with(".time-limit"); };
  const auto hang = std::ranges::find_if(
      findings, [](const Explained& one) { return IsFailure(one) && IsHang(one.finding); });
  if (hang != findings.end() && is_time_limit(findings[0])) std::rotate(findings.begin(), hang, hang + 1);
  if (!findings.empty() && OutcomeOf(findings[0].finding) == Outcome::kHang)
    FoldUnderFirst(findings, is_time_limit);

  Findings hardware = HardwareFailures(run);
  const bool hardware_failed = !hardware.empty();
  if (hardware_failed) {
    PutHardwareFirst(std::move(hardware), findings);
  } else {
    AddUse(run, findings);
  }
  for (Explained& fault : LesserFaults(run)) {
    if (!hardware_failed || fault.finding.action != Action::kFixJob) findings.push_back(std::move(fault));
  }
  AddEarlierFailures(task, findings);
  // Among warnings, how the job ended and how it used its GPUs come before the noise of its log.
  std::ranges::stable_sort(findings, {}, [](const Explained& one) {
    if (IsFailure(one)) return std::pair(0, Outcome::kError);
    return std::pair(one.finding.severity == Severity::kWarn ? 1 : 2, OutcomeOf(one.finding));
  });
  return findings;
}

Outcome OutcomeOf(const TaskStory& story) {
  const TaskRun& run = story.task.told();
  if (!HardwareFailures(run).empty()) return Outcome::kHardware;
  if (!story.findings.empty() && story.findings[0].finding.severity != Severity::kInfo)
    return OutcomeOf(story.findings[0].finding);
  if (!run.has_started()) return Outcome::kPending;
  const bool end_is_known = run.state == "COMPLETED" || run.goes_on() || !story.log.files.empty();
  const bool has_unseen_end = !run.goes_on() && std::ranges::any_of(run.records, [](const JobRecord& record) {
    return record.ending != JobRecord::kEnded;
  });
  return end_is_known && !has_unseen_end && NodesWithoutRecord(run).empty() ? Outcome::kHealthy
                                                                            : Outcome::kUnknown;
}

}  // namespace

Verdict TaskStory::verdict() const {
  if (!findings.empty() && findings[0].finding.severity == Severity::kFail) return Verdict::kFail;
  if (!findings.empty() && findings[0].finding.severity == Severity::kWarn) return Verdict::kWarn;
  return outcome == Outcome::kHealthy ? Verdict::kOk : Verdict::kUnknown;
}

TaskStory TellTask(Task task, RunLog log) {
  TaskStory story{std::move(task), std::move(log)};
  story.findings = FindingsOf(story.task, story.log);
  story.outcome = OutcomeOf(story);
  story.summary = Summarise(story);
  return story;
}

}  // namespace gpuvet::jobs
