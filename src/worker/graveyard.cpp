#include "worker/graveyard.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/processes.h"
#include "base/stop.h"

namespace gpuvet {
namespace {

constexpr Duration kTimeToDie = 250ms;
// Too short for a process to become a worker, hang, and be given up.
constexpr Duration kTimeToTrustNames = 300ms;
// Whoever sends a stop signal is waiting, and will not allow a grace of many seconds.
constexpr Duration kGraceWhenStopping = 1s;

}  // namespace

void Graveyard::Dismiss(Worker worker, Duration grace) {
  kill(worker.pid(), SIGTERM);
  leaving_.push_back({std::move(worker), Now(), grace, std::nullopt});
}

bool Graveyard::StillLeaving(Leaving& leaving) {
  const pid_t pid = leaving.worker.pid();
  if (waitpid(pid, nullptr, WNOHANG) != 0) return false;
  if (!leaving.killed_at) {
    const Duration grace = StopRequested() ? std::min(leaving.grace, kGraceWhenStopping) : leaving.grace;
    if (Now() < leaving.asked_at + grace) return true;
    if (const auto name = leaving.worker.ReadName()) last_overstay_ = {*name, grace};
    kill(pid, SIGKILL);
    leaving.killed_at = Now();
  }
  if (Now() < *leaving.killed_at + kTimeToDie) return true;
  const auto process = ReadProcessState(pid);
  // One that stuck before it took its name has touched no driver.
  const WorkerName name = leaving.worker.ReadName().value_or(WorkerName{&kHostWorker});
  undead_.push_back({pid, process ? process->start_ticks : 0, name, Now()});
  return false;
}

void Graveyard::Search() {
  if (Now() >= strangers_until_) {
    strangers_.clear();
    strangers_until_ = Now() + kTimeToTrustNames;
  }
  for (const pid_t pid : ListProcesses()) {
    if (strangers_.contains(pid)) continue;
    const std::string text = ProcessName(pid);
    if (!text.starts_with("gpuvet")) strangers_.insert(pid);
    const auto name = WorkerName::Parse(text);
    if (!name || std::ranges::count(undead_, pid, &Undead::pid) > 0) continue;
    if (std::ranges::any_of(leaving_, [&](const Leaving& ours) { return ours.worker.pid() == pid; }))
      continue;
    // Any user can give a process such a name, and be root in a container. To doubt a real one there costs
    // one stuck worker of our own.
    const auto process = ReadProcessState(pid);
    if (!process || process->ended || !process->dying) continue;
    if (!IsOursOrRoots(pid, *process)) continue;
    undead_.push_back({pid, process->start_ticks, *name, Now() + doubt_});
  }
}

bool Graveyard::Advance() {
  for (size_t i = leaving_.size(); i-- > 0;) {
    if (!StillLeaving(leaving_[i])) leaving_.erase(leaving_.begin() + static_cast<std::ptrdiff_t>(i));
  }
  const size_t gone = std::erase_if(undead_, [](const Undead& undead) {
    if (IsRunning(undead.pid, undead.start_ticks)) return false;
    const auto zombie = ReadProcessState(undead.pid);
    if (zombie && zombie->start_ticks == undead.start_ticks) waitpid(undead.pid, nullptr, WNOHANG);
    return true;
  });
  const auto certain = static_cast<size_t>(std::ranges::count_if(undead_, &Undead::certain));
  return std::exchange(certain_count_, certain) != certain || gone > 0;
}

bool Graveyard::IsSeeingOut(const WorkerKind& kind) const {
  return std::ranges::any_of(leaving_, [&](const Leaving& leaving) {
    return leaving.worker.ReadName().value_or(WorkerName()).kind == &kind;
  });
}

std::optional<Time> Graveyard::NextWake() const {
  // Most workers are gone within a millisecond, so look often at first.
  if (!leaving_.empty())
    return Now() + std::clamp<Duration>((Now() - leaving_.back().asked_at) / 4, 200us, 20ms);
  if (undead_.empty()) return std::nullopt;
  return Now() + (certain_count_ < undead_.size() ? 20ms : 250ms);
}

void Graveyard::Finish(Duration grace) {
  for (Leaving& leaving : leaving_) leaving.grace = std::min(leaving.grace, Now() - leaving.asked_at + grace);
  for (Advance(); !leaving_.empty(); Advance()) SleepFor(*NextWake() - Now());
}

}  // namespace gpuvet
