#include "base/processes.h"

#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "base/files.h"
#include "base/format.h"
#include "base/text.h"

namespace gpuvet {
namespace {

constexpr int64_t kExitingFlag = 0x4;  // PF_EXITING

bool HasPendingKill(std::string_view mask) {
  const std::string_view low_bits = mask.substr(mask.size() > 8 ? mask.size() - 8 : 0);
  return (ParseInt(low_bits, 16).value_or(0) & (1 << (SIGKILL - 1))) != 0;
}

}  // namespace

std::vector<pid_t> ListProcesses() {
  std::vector<pid_t> pids;
  for (const std::string& name : ListFolder("/proc").value_or({})) {
    if (const auto pid = ParseInt(name)) pids.push_back(static_cast<pid_t>(*pid));
  }
  return pids;
}

std::string ProcessName(pid_t pid) { return ReadAttribute(Format("/proc/{}/comm", pid)); }

std::optional<ProcessState> ReadProcessState(pid_t pid) {
  const std::string stat = ReadAttribute(Format("/proc/{}/stat", pid));
  const std::string status = ReadAttribute(Format("/proc/{}/status", pid));
  // The name in brackets may hold anything, so columns count from its end: state is the third of proc(5).
  const auto columns = Words(std::string_view(stat).substr(stat.rfind(')') + 1));
  const auto uids = Words(ValueOfKey(status, "Uid"));
  if (columns.size() < 20 || uids.empty()) return std::nullopt;
  const auto column = [&](size_t number) { return ParseInt(columns[number - 3]).value_or(0); };

  ProcessState process;
  process.real_uid = static_cast<uid_t>(ParseInt(uids[0]).value_or(-1));
  process.state = columns[0][0];
  process.start_ticks = column(22);
  process.ended = (process.state == 'Z' || process.state == 'X') && column(20) <= 1;
  process.dying = (column(9) & kExitingFlag) != 0 || HasPendingKill(ValueOfKey(status, "ShdPnd")) ||
                  HasPendingKill(ValueOfKey(status, "SigPnd"));
  return process;
}

bool IsRunning(pid_t pid, int64_t start_ticks) {
  const auto process = ReadProcessState(pid);
  return process && !process->ended && process->start_ticks == start_ticks;
}

std::string DescribeExit(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return Format("exited with status {}", WEXITSTATUS(wait_status));
  return Format("was ended by signal {} ({})", WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
}

}  // namespace gpuvet
