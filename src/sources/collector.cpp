#include "sources/collector.h"

#include "base/stop.h"
#include "sources/nvml/functions.h"

namespace gpuvet {
namespace {

// `release` signals the workers itself. Looking for it is for those that it cannot reach, and to see it end.
constexpr Duration kReleasePoll = 250ms;
constexpr Duration kReleasePollWhileReleased = 50ms;
constexpr Duration kGraceForRelease = 500ms;
constexpr Duration kGraceAtExit = 1s;

// The GPUs' part of the deadline. The rest is for seeing workers out, and for the last steps on the host.
std::optional<Time> GpuDeadline(std::optional<Time> deadline, Duration timeout) {
  return deadline ? std::optional(*deadline - std::min<Duration>(timeout / 10, 1s)) : std::nullopt;
}

StuckWorker Describe(const Undead& undead, const Snapshot& snapshot) {
  StuckWorker stuck{.pid = undead.pid};
  if (!undead.name.activity) return stuck;
  const Activity& activity = *undead.name.activity;
  stuck.call = undead.name.kind == &kNvmlWorker ? nvml::CallName(activity.call_tag)
                                                : host::StepName(activity.call_tag);
  if (activity.pci) {
    stuck.gpu = snapshot.GpuAt(*activity.pci);
  } else if (activity.slot) {
    stuck.gpu = {.index = *activity.slot};
    for (const Gpu& gpu : snapshot.gpus) {
      if (gpu.id.index == stuck.gpu->index) stuck.gpu = gpu.id;
    }
  }
  return stuck;
}

}  // namespace

Collector::Collector(CollectOptions options)
    : options_(std::move(options)),
      limits_{options_.timeout},
      deadline_(options_.interval ? std::nullopt : std::optional(Now() + options_.timeout)),
      graveyard_(limits_.doubt()),
      host_(graveyard_, options_.root, limits_, deadline_),
      nvml_(graveyard_, limits_, options_.extras, GpuDeadline(deadline_, options_.timeout)),
      release_(LookForRelease()),
      next_round_(Now()) {}

Collector::~Collector() {
  nvml_.Detach(kGraceAtExit);
  host_.DismissWorker();
  graveyard_.Finish(kGraceAtExit);
}

void Collector::BeginRound() {
  host_.Begin();
  if (!release_.active) nvml_.BeginRound();
  unreported_ = true;
  // A late round is not made up for.
  next_round_ = options_.interval ? std::max(next_round_ + *options_.interval, Now() + *options_.interval / 2)
                                  : Time::max();
}

// Returns whether a release has begun.
bool Collector::FollowRelease() {
  const ReleaseState before = std::exchange(release_, LookForRelease());
  release_seen_at_ = Now();
  if (release_.active == before.active && (release_.active || release_.generation == before.generation))
    return false;
  // A release is what a reset or an upgrade runs under, so all that was known of the driver may be out of
  // date.
  nvml_.Detach(kGraceForRelease);
  if (!release_.active && options_.interval) next_round_ = Now();
  if (!release_.active && !options_.interval) nvml_.BeginRound();
  return release_.active;
}

void Collector::Wait() {
  std::vector<pollfd> entries;
  const Time look_at = release_seen_at_ + (release_.active ? kReleasePollWhileReleased : kReleasePoll);
  const Time wake = std::min({nvml_.Watch(entries), next_round_, look_at});
  poll(entries.data(), entries.size(), PollTimeoutMs(wake));
  const bool worker_left =
      std::ranges::any_of(entries, [](const pollfd& entry) { return (entry.revents & POLLHUP) != 0; });
  if (worker_left || Now() >= look_at) unreported_ |= FollowRelease();
}

std::optional<Snapshot> Collector::Next() {
  for (; !StopRequested(); Wait()) {
    if (Now() >= next_round_) BeginRound();
    nvml_.Advance();
    unreported_ |= nvml_.TakeChanged();
    if (options_.interval ? unreported_ && nvml_.Settled() : nvml_.Finished()) {
      unreported_ = false;
      Snapshot snapshot = Assemble();
      if (!StopRequested()) return snapshot;
    }
  }
  return std::nullopt;
}

Snapshot Collector::Assemble() {
  if (deadline_) {
    nvml_.DismissAll();
    graveyard_.Finish(options_.timeout);
  }
  Snapshot snapshot{.origin = "NVML", .taken_at_unix_ms = UnixTimeMs(), .settings = options_.settings};
  nvml_.Fill(snapshot);
  if (release_.active) snapshot.MarkReleased();
  host_.Complete(snapshot);
  if (deadline_) graveyard_.Finish(options_.timeout);
  for (const Undead& undead : graveyard_.undead()) {
    if (undead.certain()) snapshot.stuck_workers.push_back(Describe(undead, snapshot));
  }
  return snapshot;
}

}  // namespace gpuvet
