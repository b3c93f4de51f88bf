#include "features/drain/hook.h"

#include <algorithm>

#include "base/folders.h"
#include "base/format.h"
#include "checks/checks.h"
#include "features/drain/drain_policy.h"
#include "features/drain/job_recorder.h"
#include "features/drain/job_start.h"
#include "features/drain/kubernetes_round.h"
#include "features/drain/monitor_answer.h"
#include "features/drain/node_drainer.h"
#include "features/drain/node_repairer.h"
#include "findings/catalogue.h"
#include "node/read_node.h"

namespace gpuvet {
namespace {

using System = HookKind::System;

// A GPU that the driver does not list may be anyone's.
void KeepThoseOfJob(const std::vector<GpuId>& own, const Snapshot& snapshot, std::vector<Finding>& findings) {
  std::erase_if(findings, [&](const Finding& finding) {
    const auto is_it = [&](const GpuId& gpu) { return gpu.SameGpu(*finding.gpu); };
    return finding.gpu && std::ranges::none_of(own, is_it) &&
           (own.empty() || std::ranges::any_of(snapshot.gpus, is_it, &Gpu::id));
  });
}

// Null for a monitor, and for Kubernetes, which calls no hook itself.
std::unique_ptr<Scheduler> SchedulerOf(System system, const std::vector<std::string>& arguments) {
  switch (system) {
    case System::kSlurm: return MakeSlurmScheduler();
    case System::kTorque: return MakePbsScheduler("torque", arguments);
    case System::kPbs: return MakePbsScheduler("pbs", arguments);
    default: return nullptr;
  }
}

// slurmd kills a health check after 60 s, whatever its --timeout. Only slurmd names the node.
Time DeadlineOf(const HookKind& kind, double timeout_s) {
  constexpr Duration kTimeToAnswer = 500ms;
  const bool is_slurmds = kind.system == System::kSlurm && kind.moment == HookMoment::kHealth &&
                          !EnvironmentOr("SLURMD_NODENAME", "").empty();
  const Duration limit = kind.TimeLimit(timeout_s);
  return Now() + (is_slurmds ? std::min<Duration>(limit, 55s) : limit) - kTimeToAnswer;
}

class Hook {
 public:
  Hook(const HookKind& kind, const std::vector<std::string>& arguments, NodeOptions node, bool dry_run,
       NodeActions& actions, KubernetesOptions kubernetes)
      : kind_(kind),
        scheduler_(SchedulerOf(kind.system, arguments)),
        node_(std::move(node)),
        kubernetes_(std::move(kubernetes)) {
    node_.is_hook = true;
    // A monitor is often not root, and must not wait for the state folder.
    node_.bad_config =
        kind.is_monitor() ? NodeOptions::BadConfig::kUsesRightKeys : NodeOptions::BadConfig::kUsesLastGood;
    run_ = {
        .hook = std::string(kind.name), .moment = kind.moment, .root = Root(node_.root), .dry_run = dry_run};
    run_.deadline = DeadlineOf(kind, node_.timeout_s);
    run_.actions = &actions;
    run_.needs_kernel_log = !is_for_kubernetes();
    run_.notice = [root = run_.root](std::string_view message) {
      Say(message);
      ToSyslog(root, message);
    };
  }

  Result<HookAnswer> Run() {
    if (kind_.is_monitor()) return AnswerMonitor();
    Result<HookAnswer> answer = JudgeAndAct();
    // Each job's start and end must not cost a write to the disk.
    constexpr int64_t kPrecisionAroundJobsMs = 60'000;
    if (answer && !run_.dry_run)
      NoteHookRun(run_.hook, kind_.moment == HookMoment::kHealth ? 0 : kPrecisionAroundJobsMs);
    run_.Tell();
    return answer;
  }

 private:
  [[nodiscard]] bool is_for_kubernetes() const { return kind_.system == System::kKubernetes; }

  Result<HookAnswer> JudgeAndAct() {
    const Result<Fd> lock = is_for_kubernetes() && !run_.dry_run ? LockKubernetesRounds() : Fd();
    if (!lock) return lock.error();
    if (ResetMark::IsSet()) return DuringReset();
    if (kind_.system == System::kSlurm && kind_.moment == HookMoment::kBeforeJob)
      grant_ = GrantOfProlog(node_);
    Result<Look> look = TakeLook();
    if (look && kind_.moment == HookMoment::kBeforeJob) look = LookAgainAtHang(std::move(*look));
    if (!look) return look.error();
    run_.notify_command = look->snapshot.settings.drain.notify_command;
    if (kind_.system != System::kSlurm) return Act(*look);
    JobRecorder jobs(run_, node_, look->snapshot, look->report, look->faults);
    jobs.BeforeActing();
    Result<HookAnswer> answer = Act(*look);
    jobs.AfterActing(answer.value_or({}).exit_status == 0, grant_);
    return answer;
  }

  struct Look;

  Result<HookAnswer> Act(const Look& look) {
    const auto& [snapshot, report, seen, faults] = look;
    if (!snapshot.settings.problem.empty()) run_.notice("config.invalid: " + snapshot.settings.problem);
    if (snapshot.driver.state == DriverState::kReleased) {
      Say("the driver is released, so the node is left as it is");
      return is_for_kubernetes() || scheduler_->has_controller() ? HookAnswer() : ActByAnswer(look);
    }
    if (snapshot.driver.state == DriverState::kNotRead)
      run_.notice("the GPUs could not be checked, and may need a longer --timeout: " +
                  snapshot.driver.detail);
    if (faults.empty() && !seen.empty())
      run_.notice(Format("{} counts if the next run sees it too", seen[0].id));
    if (run_.dry_run && seen.empty()) Say("dry run: no finding calls for a drain");
    if (is_for_kubernetes()) return RunKubernetesRound(run_, kubernetes_, snapshot, report, faults);
    if (kind_.moment == HookMoment::kAfterJob) TellLeftovers(snapshot, report);
    return scheduler_->has_controller() ? ActThroughController(look) : ActByAnswer(look);
  }

  Result<Snapshot> ReadNode() {
    const Result<Settings> settings = LoadSettings(node_);
    if (!settings) return settings.error();
    const auto wants = [&](std::string_view id) {
      return kind_.is_monitor() ||
             (!settings->drain.findings.empty() && Selection{.only = settings->drain.findings}.Wants(id));
    };
    const auto needs_whole_node = [&](std::string_view id) {
      return wants(id) && !AnySelects(kChecksOfPartialHost, id);
    };
    // Slurm's health check has the time to read all that the snapshot of a drain should have.
    const bool whole_node = (kind_.system == System::kSlurm && kind_.moment == HookMoment::kHealth) ||
                            kind_.moment == HookMoment::kAfterJob || AnyNodeCheck(needs_whole_node);
    const HostExtent host{.for_checks = whole_node || AnyNodeCheck(wants),
                          .scripts = wants("site.script"),
                          .is_partial = !whole_node};
    const Extras extras{.processes = true, .instances = is_for_kubernetes() || JobHasMigDevices()};
    Result<Snapshot> snapshot =
        ReadNodeOnce(node_, extras, {}, host, {.kubelet_socket = kubernetes_.kubelet_socket});
    if (snapshot) snapshot->settings.drain = settings->drain;
    if (snapshot) snapshot->settings.jobs = settings->jobs;
    if (snapshot && kind_.moment == HookMoment::kAfterJob) snapshot->ended_job = scheduler_->CurrentJob();
    return snapshot;
  }

  // One reading of the node, and what follows from it.
  struct Look {
    Snapshot snapshot;
    Report report;
    std::vector<Finding> seen;    // all that drains
    std::vector<Finding> faults;  // those of them that count now
  };

  Result<Look> TakeLook() {
    const int64_t began_ms = SinceBootMs();
    Result<Snapshot> snapshot = ReadNode();
    if (!snapshot) return snapshot.error();
    Look look{.snapshot = std::move(*snapshot)};
    run_.node = EnvironmentOr("SLURMD_NODENAME", BeforeFirstDot(look.snapshot.node.hostname).c_str());
    if (is_for_kubernetes()) run_.node = KubernetesNodeName(kubernetes_, look.snapshot);
    look.report = RunChecks(look.snapshot);
    if (look.snapshot.driver.state == DriverState::kReleased) return look;
    look.seen = DrainingFindings(look.snapshot, look.report);
    look.faults = Confirmed(look.seen, look.snapshot, run_.node, began_ms, run_.notice);
    if (kind_.moment == HookMoment::kBeforeJob && !look.seen.empty()) {
      NarrowToJob(look.snapshot, look.seen);
      std::erase_if(look.faults,
                    [&](const Finding& fault) { return std::ranges::count(look.seen, fault) == 0; });
    }
    return look;
  }

  // The job is about to start, and cannot wait for the next run to confirm a hang.
  Result<Look> LookAgainAtHang(Look first) {
    if (!first.faults.empty() || std::ranges::none_of(first.seen, IsTimeout)) return first;
    Result<Look> second = TakeLook();
    if (second && second->faults.empty())
      std::ranges::copy_if(second->seen, std::back_inserter(second->faults), IsTimeout);
    return second;
  }

  Result<HookAnswer> AnswerMonitor() {
    const int64_t began_ms = SinceBootMs();
    const Result<Snapshot> snapshot = ReadNode();
    if (!snapshot) return snapshot.error();
    if (!snapshot->settings.problem.empty()) Say(snapshot->settings.problem);
    Report report = RunChecks(*snapshot);
    if (kind_.system == System::kNagios) return AnswerForNagios(*snapshot, report);
    SoftenFirstSights(*snapshot, began_ms, report);
    return AnswerForNpd(*snapshot, report);
  }

  // Nagios asks again before it acts. node-problem-detector does not.
  static void SoftenFirstSights(const Snapshot& snapshot, int64_t began_ms, Report& report) {
    std::vector<Finding> passing;
    std::ranges::copy_if(report.findings, std::back_inserter(passing), MayPassByItself);
    bool can_remember = true;
    const std::vector<Finding> lasting = Confirmed(passing, snapshot, "npd", began_ms,
                                                   [&](std::string_view /*why*/) { can_remember = false; });
    for (Finding& finding : report.findings) {
      if (can_remember && MayPassByItself(finding) && std::ranges::count(lasting, finding) == 0)
        finding.severity = std::min(finding.severity, Severity::kWarn);
    }
    report.SortWorstFirst();
  }

  [[nodiscard]] Result<HookAnswer> DuringReset() const {
    Say("a reset is in progress");
    if (run_.dry_run || is_for_kubernetes()) return HookAnswer();
    if (scheduler_->has_controller() && kind_.moment == HookMoment::kBeforeJob) {
      const auto controller = scheduler_->Connect(LoadSettings(node_).value_or({}).drain);
      if (!controller) return controller.error();
      const Result<ScheduledNode> node = (*controller)->Node((*controller)->OwnName());
      if (!node) return node.error();
      if (!node->drained || !node->reason.starts_with(kReasonPrefix)) return HookAnswer();
    }
    return scheduler_->Refusal(kind_.moment, kResetReason);
  }

  [[nodiscard]] std::optional<std::vector<GpuId>> GpusOfJob(const Snapshot& snapshot) const {
    if (kind_.system != System::kSlurm) return scheduler_->GpusOfCurrentJob(snapshot, {});
    const Section<Gres> gres = snapshot.host && snapshot.host->launchers
                                   ? snapshot.host->launchers->gres
                                   : HostReader(node_).survey().ReadGres();
    if (kind_.moment == HookMoment::kBeforeJob) return GpusOfGrant(grant_, snapshot, gres);
    return scheduler_->GpusOfCurrentJob(snapshot, gres);
  }

  void NarrowToJob(const Snapshot& snapshot, std::vector<Finding>& findings) const {
    if (const auto own = GpusOfJob(snapshot)) KeepThoseOfJob(*own, snapshot, findings);
  }

  void TellLeftovers(const Snapshot& snapshot, const Report& report) const {
    std::vector<Finding> left = report.findings;
    std::erase_if(left, [](const Finding& one) {
      return !Selects("leftover", one.id) || one.severity == Severity::kInfo;
    });
    if (!left.empty()) NarrowToJob(snapshot, left);
    for (const Finding& finding : left) {
      for (const Evidence& evidence : finding.evidence)
        run_.notice(Format("after {}: {}{}: {}", snapshot.ended_job->Label(), finding.id,
                           finding.gpu ? " on " + finding.gpu->Label() : "", evidence.text));
    }
  }

  Result<HookAnswer> ActThroughController(const Look& look) {
    const std::vector<Finding>& faults = look.faults;
    // Each job's start and end must not cost the controller a call.
    if (faults.empty() && kind_.moment != HookMoment::kHealth &&
        (kind_.moment == HookMoment::kBeforeJob || !run_.WasLastDrained()))
      return HookAnswer();
    const auto failure = [&](const Error& error) {
      if (faults.empty()) return error;
      return error.Within(Format("{} {} for {}", run_.dry_run ? "dry run: would drain" : "could not drain",
                                 run_.node, ReasonFor(faults)));
    };
    const auto controller = scheduler_->Connect(look.snapshot.settings.drain);
    if (!controller) return failure(controller.error());
    run_.node = (*controller)->OwnName();
    NodeDrainer drainer(run_, **controller, look.snapshot);
    if (faults.empty()) {
      RETURN_IF_ERROR(drainer.ResumeIfCured(look.report));
      return HookAnswer();
    }
    Fd turn = run_.TakeTurn();
    // What was seen before another hook found the cure is out of date, and the next check will tell.
    if (kind_.moment == HookMoment::kHealth && run_.WasResumedMeanwhile()) return HookAnswer();
    const Result<bool> drained = drainer.Drain(faults);
    turn.Close();
    if (!drained) return failure(drained.error());
    if (*drained) {
      Say(Format("{} is drained because of{}. Run gpuvet check for the fix", run_.node,
                 After(ReasonFor(faults), kReasonPrefix)));
      run_.Tell();
      if (kind_.moment == HookMoment::kHealth)
        RETURN_IF_ERROR(NodeRepairer(run_, **controller, look.snapshot).Repair(faults));
      return run_.dry_run ? HookAnswer() : scheduler_->Refusal(kind_.moment, ReasonFor(faults));
    }
    std::vector<Finding> fatal;
    std::ranges::copy_if(faults, std::back_inserter(fatal), MakesGpuUnusable);
    const std::string job = scheduler_->CurrentJob().id;
    if (kind_.moment == HookMoment::kBeforeJob && !fatal.empty() && ParseInt(job) &&
        scheduler_->CurrentJobHasGpus())
      RETURN_IF_ERROR(drainer.TurnAway(job, fatal));
    return HookAnswer();
  }

  [[nodiscard]] HookAnswer HoldFor(const std::string& reason, const Snapshot& snapshot) const {
    const std::string failed = FailedTestOf(RecordOfDrain({.name = run_.node, .reason = reason}), snapshot);
    const std::string& shown = failed.empty() ? reason : failed;
    run_.Note([&](NodeStatus& status) { status.drained_for = IdIn(shown); });
    return scheduler_->Refusal(kind_.moment, shown);
  }

  // Such a scheduler puts a node back as soon as the refusal is missing, so it is repeated until the cure is
  // shown.
  [[nodiscard]] HookAnswer HoldUntilCured(const Look& look) const {
    if (run_.dry_run || !run_.WasLastDrained()) return {};
    const std::vector<DrainCause> causes = RememberedCauses(run_.node);
    if (causes.empty()) {
      if (!look.report.blind) run_.RecordResume("no listed finding fails");
      return {};
    }
    const std::string& reason = causes.front().reason;
    const DrainRecord drain = RecordOfDrain({.name = run_.node, .reason = reason});
    TestVerdict verdict{false, WhyNotCured(drain, look.snapshot, look.report)};
    if (verdict.words.empty()) {
      const Result<Fd> claim = run_.ClaimGpus();
      verdict =
          claim ? ResumeTest(run_, drain, look.snapshot).Run({}) : TestVerdict{false, claim.error().message};
    }
    if (verdict.may_resume) {
      run_.RecordResume(Format("recovered from {}{}", reason, verdict.words));
      return {};
    }
    run_.notice(Format("{} stays out of service: {}", run_.node, verdict.words));
    return HoldFor(reason, look.snapshot);
  }

  [[nodiscard]] HookAnswer ActByAnswer(const Look& look) const {
    const bool is_health = kind_.moment == HookMoment::kHealth;
    if (look.faults.empty()) return is_health ? HoldUntilCured(look) : HookAnswer();
    const std::string reason = ReasonFor(look.faults);
    if (run_.dry_run) {
      run_.notice("dry run: would report " + reason);
      return {};
    }
    if (is_health && run_.WasLastDrained()) {
      run_.Remember(CausesOf(look.faults, look.snapshot, run_.node, run_.began_unix_ms));
      return HoldFor(reason, look.snapshot);
    }
    if (is_health) {
      run_.RecordDrain(reason, look.faults, look.snapshot, KeepSnapshot(look.snapshot, run_.notice));
    } else {
      run_.notice(reason);
    }
    return scheduler_->Refusal(kind_.moment, reason);
  }

  const HookKind& kind_;
  std::unique_ptr<Scheduler> scheduler_;
  NodeOptions node_;
  KubernetesOptions kubernetes_;
  HookRun run_;
  JobGrant grant_;  // in Slurm's prolog
};

}  // namespace

Result<HookAnswer> RunHook(const HookKind& kind, const std::vector<std::string>& arguments, NodeOptions node,
                           bool dry_run, NodeActions& actions, const KubernetesOptions& kubernetes) {
  return Hook(kind, arguments, std::move(node), dry_run, actions, kubernetes).Run();
}

}  // namespace gpuvet
