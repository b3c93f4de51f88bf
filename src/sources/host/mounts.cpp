#include <sys/prctl.h>

#include <cerrno>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/format.h"
#include "base/text.h"
#include "sources/host/survey.h"

namespace gpuvet::host {
namespace {

// Asking an autofs mount point would mount it.
constexpr auto kUninterestingTypes =
    Names("proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "securityfs", "pstore", "bpf",
          "debugfs", "tracefs", "configfs", "fusectl", "mqueue", "hugetlbfs", "binfmt_misc", "efivarfs",
          "nsfs", "autofs", "rpc_pipefs", "selinuxfs", "squashfs", "ramfs", "rootfs", "nfsd", "fuse.lxcfs");
// These come and go with logins and containers.
constexpr auto kUninterestingFolders =
    Names("/proc/", "/sys/", "/run/", "/var/run/", "/snap/", "/var/lib/docker/", "/var/lib/kubelet/",
          "/var/lib/containers/", "/var/lib/containerd/");

// The kernel writes a space as \040.
std::string Unescaped(std::string_view field) {
  std::string text;
  while (!field.empty()) {
    const auto code = field.size() >= 4 && field[0] == '\\' ? ParseInt(field.substr(1, 3), 8) : std::nullopt;
    text += code ? static_cast<char>(*code) : field[0];
    field.remove_prefix(code ? 4 : 1);
  }
  return text;
}

Result<std::string> ReadMountTable(const Root& root) {
  Result<std::string> table = ReadFile(root / "/proc/self/mounts", 16 * kMiB);
  return table ? table : ReadFile(root / "/proc/mounts", 16 * kMiB);
}

std::vector<Mount> ParseMounts(std::string_view table) {
  std::map<std::string, Mount> by_path;  // a later mount hides an earlier one
  for (const std::string_view line : Split(table, '\n')) {
    // Only at spaces: the kernel leaves a carriage return in a user's FUSE source as it is.
    const auto words = Split(line, ' ');
    if (words.size() < 4 || std::ranges::count(kUninterestingTypes, words[2]) > 0) continue;
    if (std::ranges::any_of(kUninterestingFolders,
                            [&](std::string_view folder) { return words[1].starts_with(folder); }))
      continue;
    const std::string path = Unescaped(words[1]);
    by_path[path] = {path, std::string(words[2]), Unescaped(words[0]),
                     WithoutSecrets(words[3].substr(0, 500), ',')};
  }
  std::vector<Mount> mounts;
  mounts.reserve(by_path.size());
  for (auto& entry : by_path) mounts.push_back(std::move(entry.second));
  // Neither users, who can mount FUSE, nor hundreds of home folders may crowd out /tmp or /scratch.
  const auto is_fuse = [](const Mount& mount) { return mount.type.starts_with("fuse"); };
  std::ranges::stable_sort(mounts, {}, [&](const Mount& mount) {
    return std::pair(is_fuse(mount), std::ranges::count(mount.path, '/'));
  });
  if (mounts.size() > kMostMounts) {
    mounts[kMostMounts].detail = kPastMountLimit;
    mounts.resize(kMostMounts + (is_fuse(mounts[kMostMounts]) ? 0 : 1));
  }
  std::ranges::sort(mounts, {}, &Mount::path);
  return mounts;
}

// A thread that asks a mount has this name. If it cannot be killed, later commands see which mount to leave
// alone.
std::string ThreadName(const Mount& mount) {
  uint32_t hash = 0;
  for (const char c : mount.path) hash = hash * 131 + static_cast<unsigned char>(c);
  return Format("mount-{:08x}", hash);
}

std::set<std::string> StuckThreadNames(const std::vector<int64_t>& workers) {
  std::set<std::string> names;
  for (const int64_t pid : workers) {
    for (const std::string& thread : ListFolder(Format("/proc/{}/task", pid)).value_or({}))
      names.insert(ReadAttribute(Format("/proc/{}/task/{}/comm", pid, thread)));
  }
  return names;
}

// Threads that hang outlive the step, so they share its ownership.
struct Answers {
  std::mutex mutex;
  std::condition_variable arrived;
  std::map<std::string, Result<Space>> by_path;
};

bool StartAsking(const std::shared_ptr<Answers>& answers, const Root& root, const Mount& mount) {
  try {
    std::thread([answers, path = mount.path, real = root / mount.path, name = ThreadName(mount)] {
      prctl(PR_SET_NAME, name.c_str());
      Result<Space> space = SpaceAt(real);
      const std::lock_guard lock(answers->mutex);
      answers->by_path.emplace(path, std::move(space));
      answers->arrived.notify_one();
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

void TakeAnswer(const Result<Space>& space, Mount& mount) {
  if (space) {
    mount.state = MountState::kOk;
    mount.space = *space;
    return;
  }
  const int code = space.error().system_code;
  const bool broken = code == ESTALE || code == ENOTCONN || code == EIO || code == EHOSTDOWN ||
                      code == ETIMEDOUT || code == ESHUTDOWN || code == ECONNABORTED;
  mount.state = broken ? MountState::kBroken : MountState::kNotAsked;
  mount.detail = space.error().message;
}

}  // namespace

Section<std::vector<Mount>> ReadMounts(const Root& root, const SurveyQuery& query) {
  const Result<std::string> table = ReadMountTable(root);
  if (!table) return Missing::From(table.error());
  std::vector<Mount> mounts = ParseMounts(*table);
  const std::set<std::string> stuck = StuckThreadNames(query.stuck_workers);
  const auto answers = std::make_shared<Answers>();
  std::vector<Mount*> asked;
  for (Mount& mount : mounts) {
    if (mount.detail == kPastMountLimit) continue;
    if (stuck.contains(ThreadName(mount))) {
      mount.state = MountState::kHung;
      mount.detail = "an earlier check is still waiting for it";
    } else if (StartAsking(answers, root, mount)) {
      asked.push_back(&mount);
    }
  }
  std::unique_lock lock(answers->mutex);
  answers->arrived.wait_until(lock, Now() + FromMs(query.limit_ms),
                              [&] { return answers->by_path.size() == asked.size(); });
  for (Mount* mount : asked) {
    if (const auto answer = answers->by_path.find(mount->path); answer != answers->by_path.end()) {
      TakeAnswer(answer->second, *mount);
    } else {
      mount->state = MountState::kHung;
      mount->waited_ms = query.limit_ms;
      mount->detail = "no answer in " + FormatSpan(FromMs(query.limit_ms));
    }
  }
  return mounts;
}

}  // namespace gpuvet::host
