#include <unistd.h>

#include <unordered_map>

#include "base/clock.h"
#include "base/format.h"
#include "base/processes.h"
#include "base/text.h"
#include "sources/host/jobs.h"
#include "sources/host/node.h"
#include "sources/host/survey.h"
#include "worker/worker_name.h"

namespace gpuvet::host {
namespace {

constexpr size_t kMostNotable = 200;
constexpr size_t kMostRenamedLookups = 500;
constexpr size_t kNameBytes = 15;  // the kernel cuts names there
constexpr int kDeepestAncestry = 64;
constexpr Duration kLookPeriod = 25ms;
constexpr Duration kTimeToShowSpinning = 100ms;
constexpr Duration kTimeToShowBlocking = 1s;

struct KnownProgram {
  std::string_view name;
  Tool tool;
  ProcessRole role;
  std::string_view argument = {};  // that it must have
};

constexpr auto kKnownPrograms = [] {
  using enum Tool;
  using enum ProcessRole;
  // clang-format off
  return std::to_array<KnownProgram>({
      // The agent of `nsys profile` should end with it. That of `nsys start` or `launch` stays until `nsys shutdown`.
      {"nsys", kNsight, kHelper, "--start-agent --session-name profile-"},
      {"nsys", kNsight, kDaemon, "--start-agent --session-name"},
      {"nsys", kNsight, kHelper, "--start-agent"}, {"nsys", kNsight, kHelper, "--daemon"}, {"nsys", kNsight, kFrontEnd},
      {"nsys-ui", kNsight, kFrontEnd}, {"nsys-ui.bin", kNsight, kFrontEnd}, {"ncu", kNsight, kFrontEnd},
      {"ncu-ui.bin", kNsight, kFrontEnd}, {"nv-nsight-cu-cli", kNsight, kFrontEnd},
      {"nsys-launcher", kNsight, kHelper}, {"nsys-tee", kNsight, kHelper}, {"nsys-agent", kNsight, kHelper},
      {"quadd_d", kNsight, kHelper}, {"quadd_launcher", kNsight, kHelper}, {"QdstrmImporter", kNsight, kHelper},
      {"TreeLauncherSubreaper", kNsight, kHelper},
      {"vtune", kVtune, kFrontEnd}, {"vtune-gui", kVtune, kFrontEnd}, {"vtune-backend", kVtune, kFrontEnd},
      {"amplxe-cl", kVtune, kFrontEnd}, {"amplxe-gui", kVtune, kFrontEnd},
      {"amplxe-runss", kVtune, kProbe, "--context-value-list"}, {"amplxe-runss", kVtune, kHelper},
      {"amplxe-perf", kVtune, kHelper}, {"amplxe-python", kVtune, kHelper}, {"vtune-worker", kVtune, kHelper},
      {"dcgmi", kDcgm, kFrontEnd}, {"nvvs", kDcgm, kHelper}, {"dcgmproftester", kDcgm, kLoad},
      {"nv-hostengine", kDcgm, kDaemon}, {"dcgm-exporter", kDcgm, kDaemon},
  });
  // clang-format on
}();

// Orphans go to these in place of process 1.
constexpr auto kReapers = Names("systemd", "init", "tini", "docker-init", "dumb-init", "catatonit", "conmon");

bool IsNamed(std::string_view name, const KnownProgram& program) {
  if (program.role == ProcessRole::kLoad) return name.starts_with(program.name);  // the CUDA version follows
  return name.substr(0, kNameBytes) == program.name.substr(0, kNameBytes);
}

bool IsDriverFunction(std::string_view frame) {
  return Contains(frame, "[nvidia") || frame.starts_with("nvidia_") || frame.starts_with("nv_") ||
         frame.starts_with("_nv0") || frame.starts_with("uvm_") || frame.starts_with("os_acquire_") ||
         frame.starts_with("nvkms_") || frame.starts_with("rm_");
}

class TableReader {
 public:
  explicit TableReader(const Root& root) : root_(root) {}

  Section<ProcessTable> Read(Duration limit) {
    std::vector<int64_t> pids;
    for (const std::string& name : ListFolder(root_ / "/proc").value_or({})) {
      const auto pid = IsDigit(name[0]) ? ParseInt(name) : std::nullopt;
      auto stat = pid ? StatOf(*pid) : std::nullopt;
      if (!stat) continue;
      if (stat->state == 'Z' && !stat->ended() && FindWaitingThread(*pid)) stat->state = 'D';
      stats_.emplace(*pid, *stat);
      pids.push_back(*pid);
    }
    if (pids.empty()) return Missing{Absence::kUnsupported, root_ / "/proc shows no processes"};
    std::ranges::sort(pids, std::greater(), [&](int64_t pid) { return stats_[pid].start_ticks; });
    ProcessTable table{.count = std::ssize(pids), .only_own = !stats_.contains(1) && root_.folder().empty()};
    // Any user can start processes with a tool's name, and those must not crowd out one that is stuck.
    std::ranges::stable_sort(pids, {}, [&](int64_t pid) { return stats_[pid].state != 'D'; });
    for (const int64_t pid : pids) {
      auto process = IfNotable(pid, stats_[pid]);
      table.is_cut = process && table.notable.size() == kMostNotable;
      if (table.is_cut) break;
      if (process) table.notable.push_back(std::move(*process));
    }
    std::ranges::sort(table.notable, {}, &HostProcess::pid);
    for (HostProcess& process : table.notable) Relate(process, table.notable);
    Watch(table.notable, limit);
    return table;
  }

 private:
  [[nodiscard]] std::string FileOf(int64_t pid, std::string_view name) const {
    const auto thread = waiting_threads_.find(pid);
    return ReadStart(
        root_ / (thread == waiting_threads_.end() ? Format("/proc/{}/{}", pid, name)
                                                  : Format("/proc/{}/task/{}/{}", pid, thread->second, name)),
        4096);
  }
  [[nodiscard]] std::optional<ProcessStat> StatOf(int64_t pid) const {
    return ParseProcessStat(FileOf(pid, "stat"));
  }

  // Of a process whose main thread has ended. From then on, it stands for the process.
  bool FindWaitingThread(int64_t pid) {
    for (const std::string& thread : ListFolder(root_ / Format("/proc/{}/task", pid)).value_or({})) {
      if (ParseProcessStat(FileOf(pid, Format("task/{}/stat", thread))).value_or(ProcessStat()).state != 'D')
        continue;
      waiting_threads_[pid] = thread;
      return true;
    }
    return false;
  }

  [[nodiscard]] bool IsAdopted(int64_t pid, const ProcessStat& stat) const {
    const auto parent = stats_.find(stat.parent);
    if (stat.parent == 1 || parent == stats_.end()) return stat.parent == 1;
    // A child can leave its parent's session only to lead one of its own.
    return std::ranges::count(kReapers, parent->second.name) > 0 ||
           (stat.session != parent->second.session && stat.session != pid &&
            parent->second.session != parent->first);
  }

  const KnownProgram* Recognise(int64_t pid, const ProcessStat& stat) {
    const auto has_name = [&](const KnownProgram& known) { return IsNamed(stat.name, known); };
    const bool by_name = std::ranges::any_of(kKnownPrograms, has_name);
    // A tool may rename its threads. The arguments of one that waits in the kernel can block their reader.
    const bool worth_a_look =
        (stat.state == 'R' || IsAdopted(pid, stat)) && renamed_lookups_++ < kMostRenamedLookups;
    if (!by_name && !worth_a_look) return nullptr;
    const std::string line =
        stat.state == 'D' ? "" : ReplaceAll(FileOf(pid, "cmdline"), std::string(1, '\0'), " ");
    const std::string_view program = BaseName(std::string_view(line).substr(0, line.find(' ')));
    const auto* known = std::ranges::find_if(kKnownPrograms, [&](const KnownProgram& candidate) {
      return (has_name(candidate) || IsNamed(program, candidate)) && Contains(line, candidate.argument);
    });
    return known == kKnownPrograms.end() ? nullptr : known;
  }

  [[nodiscard]] std::string DriverWait(int64_t pid) const {
    const std::string frames = FileOf(pid, "stack") + "\n" + FileOf(pid, "wchan");
    for (std::string_view frame : Split(frames, '\n')) {
      if (frame.starts_with('[')) frame = After(frame, "] ");
      if (IsDriverFunction(frame)) return std::string(frame.substr(0, frame.find_first_of("+ ")));
    }
    return {};
  }

  std::optional<HostProcess> IfNotable(int64_t pid, const ProcessStat& stat) {
    if (stat.is_kernel_thread || stat.ended() || WorkerName::Parse(stat.name)) return std::nullopt;
    const KnownProgram* known = Recognise(pid, stat);
    const std::string wait = stat.state == 'D' ? DriverWait(pid) : "";
    if (known == nullptr && wait.empty()) return std::nullopt;
    const std::string status = FileOf(pid, "status");
    const std::optional<int64_t> uid = RealUidIn(status);
    const int64_t ticks_per_s = sysconf(_SC_CLK_TCK);
    HostProcess process{
        .pid = pid,
        .name = known != nullptr && !IsNamed(stat.name, *known) ? std::string(known->name) : stat.name,
        .user = uid ? UserName(root_, *uid) : "",
        .tool = known != nullptr ? known->tool : Tool::kNone,
        .role = known != nullptr ? known->role : ProcessRole::kOther,
        .state = {stat.state},
        .cpu_s = stat.cpu_ticks / ticks_per_s,
        .killed = HasPendingKill(status),
        .waits_in_driver = wait,
        .job = PlaceOfProcess(root_, pid).job};
    if (const auto uptime_s = Uptime(root_))
      process.age_s = std::max<int64_t>(*uptime_s - stat.start_ticks / ticks_per_s, 0);
    return process;
  }

  // Nsight's agent leaves its parent even in a live run. A front end that started later cannot own it,
  // though.
  void Relate(HostProcess& process, const std::vector<HostProcess>& all) {
    const ProcessStat& stat = stats_[process.pid];
    int64_t top = process.pid;  // of the tool's own processes above it
    for (int depth = 0; depth < kDeepestAncestry; ++depth) {
      const auto parent = std::ranges::find(all, stats_[top].parent, &HostProcess::pid);
      if (parent == all.end() || parent->tool != process.tool) break;
      process.has_front_end |= parent->role == ProcessRole::kFrontEnd || parent->role == ProcessRole::kDaemon;
      top = parent->pid;
    }
    process.orphan = IsAdopted(top, stats_[top]);
    process.has_front_end |= std::ranges::any_of(all, [&](const HostProcess& other) {
      return other.tool == process.tool && other.role == ProcessRole::kFrontEnd &&
             other.user == process.user && stats_[other.pid].start_ticks <= stat.start_ticks;
    });
  }

  // Looks again at those that run or wait, until each has shown that it does something else too.
  void Watch(std::vector<HostProcess>& processes, Duration limit) {
    const auto switches = [&](int64_t pid) {
      return std::string(ValueOfKey(FileOf(pid, "status"), "voluntary_ctxt_switches"));
    };
    std::unordered_map<int64_t, std::string> first_switches;
    for (HostProcess& process : processes) {
      const bool may_spin = process.role == ProcessRole::kHelper || process.role == ProcessRole::kProbe;
      process.spinning = may_spin && (!process.has_front_end || process.role == ProcessRole::kProbe);
      process.blocked = process.state == "D";
      if (process.blocked) first_switches[process.pid] = switches(process.pid);
    }
    std::unordered_map<int64_t, bool> always_running;
    const Time began = Now();
    const auto goes_on = [&](const HostProcess& process) {
      if (process.blocked) return Now() - began < std::min(limit, kTimeToShowBlocking);
      return process.spinning && Now() - began < std::min(limit, kTimeToShowSpinning);
    };
    while (std::ranges::any_of(processes, goes_on)) {
      SleepFor(kLookPeriod);
      for (HostProcess& process : processes) {
        if (!process.blocked && !process.spinning) continue;
        const char state = StatOf(process.pid).value_or(ProcessStat()).state;
        process.blocked =
            process.blocked && state == 'D' && switches(process.pid) == first_switches[process.pid];
        always_running.try_emplace(process.pid, process.state == "R").first->second &= state == 'R';
      }
    }
    // The state is the main thread's. Where another spins, only the CPU time shows it.
    const int64_t half_the_ticks = ToMs(Now() - began) * sysconf(_SC_CLK_TCK) / 2000;
    for (HostProcess& process : processes) {
      if (!process.spinning) continue;
      const int64_t ticks =
          StatOf(process.pid).value_or(ProcessStat()).cpu_ticks - stats_[process.pid].cpu_ticks;
      process.spinning = always_running[process.pid] || ticks > half_the_ticks;
    }
  }

  const Root& root_;
  std::unordered_map<int64_t, ProcessStat> stats_;
  std::unordered_map<int64_t, std::string> waiting_threads_;
  size_t renamed_lookups_ = 0;
};

}  // namespace

Section<ProcessTable> ReadProcessTable(const Root& root, const SurveyQuery& query) {
  return TableReader(root).Read(FromMs(query.limit_ms) / 2);
}

}  // namespace gpuvet::host
