#include "sources/host/node.h"

#include <pwd.h>
#include <sys/utsname.h>

#include <map>

#include "base/format.h"
#include "base/processes.h"
#include "base/text.h"
#include "sources/host/jobs.h"

namespace gpuvet::host {
namespace {

constexpr size_t kLongestName = 256;

std::string ModuleVersion(const Root& root) {
  if (std::string version = ReadAttribute(root / "/sys/module/nvidia/version"); !version.empty())
    return version;
  // "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue Jun  6 ..."
  const std::string text = ReadAttribute(root / "/proc/driver/nvidia/version");
  for (const std::string_view word : Words(ValueOfKey(text, "NVRM version"))) {
    if (IsDigit(word[0]) && Contains(word, ".")) return std::string(word);
  }
  return {};
}

}  // namespace

std::string UserName(const Root& root, int64_t uid) {
  if (root.folder().empty()) {
    const passwd* entry = getpwuid(static_cast<uid_t>(uid));
    return entry != nullptr ? entry->pw_name : std::to_string(uid);
  }
  const std::string users = ReadAttribute(root / "/etc/passwd");
  for (const std::string_view line : Split(users, '\n')) {
    const auto columns = Split(line, ':');
    if (columns.size() > 2 && ParseInt(columns[2]) == uid) return std::string(columns[0]);
  }
  return std::to_string(uid);
}

std::optional<int64_t> Uptime(const Root& root) {
  const std::string uptime = ReadAttribute(root / "/proc/uptime");
  return ParseInt(std::string_view(uptime).substr(0, uptime.find_first_of(". ")));
}

Node ReadNode(const Root& root) {
  Node node{.hostname = ReadAttribute(root / "/proc/sys/kernel/hostname"),
            .boot_id = ReadAttribute(root / "/proc/sys/kernel/random/boot_id"),
            .module_version = ModuleVersion(root)};
  if (utsname system{}; node.hostname.empty() && uname(&system) == 0) node.hostname = system.nodename;
  node.uptime_s = Uptime(root);
  return node;
}

void NameProcesses(const Root& root, std::vector<GpuProcess>& processes) {
  std::map<int64_t, std::string> users;
  for (GpuProcess& process : processes) {
    const std::string folder = root / Format("/proc/{}/", process.pid);
    // The program alone: its arguments can hold secrets. The memory of one that is blocked can block its
    // reader.
    const bool is_blocked = ReadProcessStat(process.pid, root).value_or(ProcessStat()).state == 'D';
    const std::string command_line = is_blocked ? "" : ReadFile(folder + "cmdline").value_or("");
    std::string name = command_line.substr(0, std::min(command_line.find('\0'), kLongestName));
    if (name.empty()) name = ReadAttribute(folder + "comm");
    if (!name.empty()) process.name = name;

    const std::optional<int64_t> uid = RealUidIn(ReadAttribute(folder + "status"));
    if (uid && !users.contains(*uid)) users[*uid] = UserName(root, *uid);
    if (uid) process.user = users[*uid];
    process.job = PlaceOfProcess(root, process.pid).job;
    if (process.job) process.job->user = process.user;
  }
}

}  // namespace gpuvet::host
