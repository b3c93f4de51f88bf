#include "sources/host/device_holders.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "base/format.h"
#include "base/processes.h"
#include "sources/host/jobs.h"
#include "sources/host/node.h"
#include "sources/host/open_devices.h"

namespace gpuvet::host {
namespace {

constexpr size_t kMostThreadsAtStart = 4;
constexpr size_t kMostThreads = 32;
constexpr Duration kPatience = 100ms;
constexpr size_t kMostPidsNamed = 10;

// Shared with its threads, which may outlive the call.
struct Scan {
  explicit Scan(const Root& folder) : root(folder), reader(folder) {}

  const Root root;
  const OpenDeviceReader reader;
  std::vector<int64_t> pids;
  std::atomic<size_t> next = 0;

  std::mutex mutex;
  std::condition_variable finished;
  std::set<int64_t> unread;
  int64_t denied = 0;
  std::map<int64_t, Holder> holders;
};

// Nothing here reads the process's memory.
Holder Describe(const Root& root, int64_t pid, const OpenDevices& open) {
  const std::string folder = root / Format("/proc/{}/", pid);
  const ProcessStat stat = ReadProcessStat(pid, root).value_or(ProcessStat());
  return {.pid = pid,
          .name = Exists(folder + "comm") ? ReadAttribute(folder + "comm") : stat.name,
          .uid = RealUidIn(ReadAttribute(folder + "status")).value_or(-1),
          .start_ticks = stat.start_ticks,
          .devices = open.devices,
          .only_mapped = !open.has_descriptor};
}

void AddPlace(CgroupPlace place, Holder& holder) {
  holder.job = std::move(place.job);
  holder.job_is_claimed = place.job_is_claimed;
  holder.service = std::move(place.service);
  holder.container = std::move(place.container);
}

void Work(const std::shared_ptr<Scan>& scan) {
  for (size_t i = 0; (i = scan->next++) < scan->pids.size();) {
    const int64_t pid = scan->pids[i];
    const auto publish = [&](const OpenDevices& so_far) {
      if (so_far.devices.empty()) return;
      Holder holder = Describe(scan->root, pid, so_far);
      const std::lock_guard lock(scan->mutex);
      scan->holders[pid] = std::move(holder);
    };
    const OpenDevices open = scan->reader.Read(pid, publish);
    publish(open);
    CgroupPlace place = open.devices.empty() ? CgroupPlace() : PlaceOfProcess(scan->root, pid);
    const std::lock_guard lock(scan->mutex);
    if (!open.devices.empty()) AddPlace(std::move(place), scan->holders[pid]);
    scan->denied += open.denied ? 1 : 0;
    scan->unread.erase(pid);
    if (scan->unread.empty()) scan->finished.notify_one();
  }
}

std::vector<HoldingModule> FindModules(const Root& root) {
  const std::string table = ReadAttribute(root / "/proc/modules");
  std::vector<HoldingModule> modules;
  for (std::string_view line : Split(table, '\n')) {
    const std::string_view name = TakeUntil(line, ' ');
    if (name == "nvidia_drm") {
      modules.push_back({"nvidia_drm",
                         ReadAttribute(root / "/sys/module/nvidia_drm/parameters/modeset") != "N",
                         "modprobe -r nvidia_drm, once no display server runs"});
    } else if (name == "nvidia_vgpu_vfio") {
      modules.push_back(
          {"nvidia_vgpu_vfio", true, "shut the guests down, then: modprobe -r nvidia_vgpu_vfio"});
    }
  }
  return modules;
}

void NoteBlindSpots(const Scan& scan, Holders& holders) {
  if (scan.denied > 0) {
    holders.unseen.push_back(Format("{} of {} processes could not be looked into; that needs root",
                                    scan.denied, scan.pids.size()));
  } else if (scan.root.folder().empty() && std::ranges::count(scan.pids, 1) == 0) {
    holders.unseen.emplace_back("/proc hides other users' processes; seeing them needs root");
  }
  std::vector<std::string> pids;
  for (const int64_t pid : scan.unread) {
    if (pids.size() < kMostPidsNamed) pids.push_back(std::to_string(pid));
  }
  if (!pids.empty())
    holders.unseen.push_back(Format("the files of {} process(es) did not answer in time: {}",
                                    scan.unread.size(), Join(pids, ", ")));
  if (scan.pids.empty()) holders.unseen.push_back(Format("{} lists no process", scan.root / "/proc"));
}

}  // namespace

Holders FindHolders(const Root& root, Duration limit) {
  const Time deadline = Now() + limit;
  const auto scan = std::make_shared<Scan>(root);
  for (const std::string& name : ListFolder(root / "/proc").value_or({})) {
    if (const auto pid = ParseInt(name)) scan->pids.push_back(*pid);
  }
  scan->unread.insert(scan->pids.begin(), scan->pids.end());

  std::unique_lock lock(scan->mutex);
  size_t threads = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreadsAtStart);
  for (size_t i = 0; i < threads; ++i) std::thread(Work, scan).detach();
  while (!scan->unread.empty() && Now() < deadline) {
    const size_t before = scan->unread.size();
    scan->finished.wait_until(lock, std::min(deadline, Now() + kPatience));
    // Each stuck process costs one thread.
    if (scan->unread.size() == before && threads++ < kMostThreads) std::thread(Work, scan).detach();
  }
  Holders holders;
  for (const auto& entry : scan->holders) holders.processes.push_back(entry.second);
  NoteBlindSpots(*scan, holders);
  lock.unlock();

  holders.modules = FindModules(root);
  for (Holder& holder : holders.processes) {
    if (holder.uid >= 0) holder.user = UserName(root, holder.uid);
    if (holder.job) holder.job->user = holder.user;
    Advise(holder);
  }
  return holders;
}

}  // namespace gpuvet::host
