#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <set>

#include "base/folders.h"
#include "base/format.h"
#include "base/processes.h"
#include "base/stop.h"
#include "cli/host_caller.h"
#include "cli/node_input.h"
#include "cli/output.h"
#include "control/fan_out.h"
#include "profile/stacks/process_look.h"
#include "profile/stacks/roles.h"
#include "profile/stacks/stacks_report.h"
#include "profile/unwind/process_memory.h"
#include "sources/host/jobs.h"

namespace gpuvet {
namespace {

using namespace profile;

constexpr size_t kReadersPerCpu = 32;
constexpr Duration kTimeToRead = 5s;

size_t CpusOfThisProcess() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? static_cast<size_t>(std::min(CPU_COUNT(&cpus), 8))
                                                       : 8;
}

// Under each slurmstepd of the job but our own, and in the job's cgroup. No process of the job is read for
// this, so none can block it.
std::vector<pid_t> ProcessesOfJob(const std::string& job) {
  std::set<pid_t> above_us;
  for (auto look = Identify(getpid()); look && above_us.insert(static_cast<pid_t>(look->pid)).second;)
    look = Identify(static_cast<pid_t>(look->parent));
  std::vector<pid_t> roots;
  std::set<pid_t> daemons;
  for (const pid_t pid : ListProcesses()) {
    if (IsNodeDaemon(pid, "slurmstepd")) {
      daemons.insert(pid);
      const std::string title = ReadStart(Format("/proc/{}/cmdline", pid), 128);
      if (Contains(title, Format("[{}.", job)) && !Contains(title, ".extern]") && !above_us.contains(pid))
        roots.push_back(pid);
    } else if (const std::string groups = ReadStart(Format("/proc/{}/cgroup", pid), 4096);
               !Contains(groups, "step_extern") && !above_us.contains(pid)) {
      if (host::ParseCgroups(groups).job.value_or(Job()).id == job) roots.push_back(pid);
    }
  }
  std::vector<pid_t> family = FamilyOf(roots);
  std::erase_if(family, [&](pid_t pid) { return daemons.contains(pid); });
  return family;
}

class StacksCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"stacks", "Show where the ranks of a job that hangs stand",
            "  gpuvet stacks --job 81234\n"
            "  gpuvet stacks -p 4711 --all"};
  }

  std::vector<Option> Options() override {
    std::vector<Option> options = {
        {"-p,--pid", "PID,...", "These processes, with their children", &pid_words_},
        {"-j,--job", "ID", "A running Slurm job, on all its nodes", &caller_.job},
        {"-a,--all", "", "Show the other threads and the launchers too", &everything_},
        {"--watch", "SECONDS", "How long to watch, to tell slow from stuck (default 1)",
         Option::Seconds{&watch_s_}},
        {.names = "--on-node", .target = &job_on_node_, .hidden = true},
        {.names = "--look-at", .target = Option::Whole{&looked_at_, 1, INT32_MAX}, .hidden = true}};
    std::ranges::move(caller_.Options(), std::back_inserter(options));
    return options;
  }

  int Run(const CommonOptions& common) override {
    if (looked_at_) return LookAtOne(static_cast<pid_t>(*looked_at_));
    if (!job_on_node_.empty()) {
      const Status looked = LookAt(ProcessesOfJob(job_on_node_), common);
      return looked ? Emit(Encode(stacks_)) : Fail(kExitUnknown, looked.error());
    }
    const Result<std::vector<pid_t>> pids = Prepare(common);
    if (!pids) return Fail(kExitUsage, pids.error());
    if (const Status looked = pids->empty() ? AskNodes() : LookAt(FamilyOf(*pids), common); !looked)
      return Fail(kExitUnknown, looked.error());
    KeepInnermostRanks(stacks_.processes);
    const Grouping grouping = GroupStacks(stacks_, pids->empty());
    const int written =
        Emit(common.json ? StacksAsJson(stacks_, grouping)
                         : StacksAsText(stacks_, grouping, everything_, Terminal::OfStandardOutput()));
    if (std::ranges::count(stacks_.processes, true, &ProcessLook::denied) > 0) SayWhatAnAdminCanDo();
    const bool has_read_all = std::ranges::all_of(stacks_.processes, [](const ProcessLook& look) {
      return !look.main.frames.empty() || look.state == "D" || look.role == Role::kHelper ||
             look.role == Role::kLauncher;
    });
    return has_read_all && !stacks_.processes.empty() && stacks_.unanswered.empty() ? written : kExitUnknown;
  }

 private:
  // Returns the pids of -p; none with --job.
  Result<std::vector<pid_t>> Prepare(CommonOptions common) {
    if (!common.from.empty()) return Error{"stacks reads live processes, and cannot take --from"};
    if (pid_words_.empty() == caller_.job.empty()) return Error{"stacks needs either -p PID or --job ID"};
    std::vector<pid_t> pids;
    for (const std::string& word : pid_words_) {
      const std::optional<int64_t> pid = ParseInt(word);
      if (pid < 1 || pid > INT32_MAX || !Identify(static_cast<pid_t>(pid.value())))
        return Error{Format("there is no process {}", word)};
      pids.push_back(static_cast<pid_t>(pid.value()));
    }
    common.timeout_s += 2 * watch_s_;
    if (const Status found = pids.empty() ? caller_.Prepare(common) : Ok(); !found) return found.error();
    return pids;
  }

  // Each line is all that is known so far, and the parent takes the last.
  [[nodiscard]] int LookAtOne(pid_t pid) const {
    const std::optional<ProcessLook> look = Identify(pid);
    const TextMap variables = look ? VariablesOfProcess(pid) : TextMap();
    // Several of Slurm's nodes can be one machine.
    const std::string node = ValueIn(variables, "SLURMD_NODENAME");
    const bool is_elsewhere =
        !job_on_node_.empty() && !node.empty() && node != EnvironmentOr("SLURMD_NODENAME", node.c_str());
    if (!look || is_elsewhere) return Emit(Encode({}));
    WatchProcess(*look, variables, FromSeconds(watch_s_),
                 [](const ProcessLook& known) { Emit(Encode({{known}})); });
    return kExitOk;
  }

  void TakeLook(ProcessLook look, const Attempt& attempt) {
    const std::string_view whole = std::string_view(attempt.output).substr(0, attempt.output.rfind('\n') + 1);
    const std::string_view lines = Trim(whole);
    if (Result<JobStacks> told = DecodeStacks(lines.substr(lines.rfind('\n') + 1))) {
      if (told->processes.empty()) return;
      look = std::move(told->processes[0]);
    }
    if (attempt.wait_status != 0)
      look.problem = attempt.wait_status ? "its reader " + DescribeExit(*attempt.wait_status)
                                         : "reading it blocks: " + attempt.cut_short;
    utsname system{};
    uname(&system);
    look.host = system.nodename;
    stacks_.processes.push_back(std::move(look));
  }

  Status LookAt(const std::vector<pid_t>& pids, const CommonOptions& common) {
    std::vector<ProcessLook> looks;
    for (const pid_t pid : pids) {
      const std::optional<ProcessLook> look = Identify(pid);
      // The profiler's own helpers are no part of a job.
      const bool is_ours = look && (look->name.starts_with("gpuvet-") || look->name == "signal-witness");
      if (look && pid != getpid() && !is_ours) looks.push_back(*look);
    }
    CatchStopSignals();
    const auto next = [&](size_t task, const Attempt* last) -> std::vector<std::string> {
      if (last != nullptr) {
        TakeLook(looks[task], *last);
        return {};
      }
      std::vector<std::string> words = {CanonicalPath("/proc/self/exe"), "stacks",  "--look-at",
                                        std::to_string(looks[task].pid), "--watch", Format("{}", watch_s_)};
      if (!job_on_node_.empty()) words.insert(words.end(), {"--on-node", job_on_node_});
      return words;
    };
    const Duration limit = FromSeconds(watch_s_) + std::min(kTimeToRead, FromSeconds(common.timeout_s));
    Status ran = gpuvet::Run({looks.size(), kReadersPerCpu * CpusOfThisProcess(), limit, OwnEnvironment(),
                              next, [](size_t /*unused*/) {}});
    DieIfStopRequested();
    std::ranges::sort(stacks_.processes, {}, &ProcessLook::pid);
    AssignRoles(stacks_.processes);
    return ran;
  }

  Status AskNodes() {
    const auto take = [&](const std::string& host, const std::string& json) -> Status {
      Result<JobStacks> answer = DecodeStacks(json);
      if (!answer) return answer.error().Within("its answer was not understood");
      for (ProcessLook& look : answer->processes) stacks_.processes.emplace_back(std::move(look)).host = host;
      return Ok();
    };
    return caller_.Run({{"stacks", "--on-node", caller_.job, "--watch", Format("{}", watch_s_)},
                        take,
                        [&](const std::string& host, const std::string& reason) {
                          stacks_.unanswered.push_back({host, reason});
                        }});
  }

  void SayWhatAnAdminCanDo() const {
    const std::string scope = caller_.job.empty() ? ReadAttribute("/proc/sys/kernel/yama/ptrace_scope") : "";
    const std::string target =
        caller_.job.empty() ? "-p " + Join(pid_words_, ",") : Format("--job {} --via ssh", caller_.job);
    Say(Format("reading a process takes its own user and kernel.yama.ptrace_scope of 0{}, or CAP_SYS_PTRACE",
               scope.empty() ? "" : Format(" (it is {})", scope)));
    Say(Format("an admin can run: sudo gpuvet stacks {}", target));
    if (scope != "0") Say("or, to let users read their own: sudo sysctl kernel.yama.ptrace_scope=0");
  }

  HostCaller caller_;
  std::vector<std::string> pid_words_;
  bool everything_ = false;
  double watch_s_ = 1;
  std::string job_on_node_;
  std::optional<int64_t> looked_at_;
  JobStacks stacks_;
};

}  // namespace

std::unique_ptr<Command> MakeStacksCommand() { return std::make_unique<StacksCommand>(); }

}  // namespace gpuvet
