#include "sources/host/host_source.h"

#include "base/format.h"
#include "base/stop.h"

namespace gpuvet::host {
namespace {

// The GPUs wait while a step runs, so one that hangs is not tried at every sample.
constexpr Duration kPauseAfterHang = 15s;

}  // namespace

void HostSource::DismissWorker() {
  if (worker_) graveyard_.Dismiss(*std::exchange(worker_, std::nullopt), Graveyard::kShortGrace);
}

Status HostSource::Prepare(StepId step) {
  const uint16_t tag = TagOf(step);
  if (const auto pause = paused_.find(tag); pause != paused_.end() && Now() < pause->second.until)
    return pause->second.reason;
  if (worker_ && (worker_->channel().Receive() || worker_->channel().closed())) DismissWorker();
  if (!worker_) graveyard_.Search();
  for (const Undead& stuck : graveyard_.undead()) {
    if (stuck.name.kind == &kHostWorker && stuck.name.activity && stuck.name.activity->call_tag == tag) {
      return Error{Format("worker {} is stuck {}", stuck.pid, NameOf(step))};
    }
  }
  if (worker_) return Ok();
  Result<Worker> started = Worker::Start(kHostWorker);
  if (!started) return started.error();
  worker_ = std::move(*started);
  return Ok();
}

Result<std::string> HostSource::Exchange(StepId step, std::string_view request, Duration limit) {
  const uint16_t tag = TagOf(step);
  if (const Status ready = Prepare(step); !ready) return ready.error();
  Channel& channel = worker_->channel();
  channel.Send(request);
  const Time deadline = Now() + limit;
  while (!channel.closed() && !StopRequested()) {
    const bool last_chance = Now() >= deadline;
    pollfd entry = channel.PollEntry();
    poll(&entry, 1, PollTimeoutMs(deadline));
    if (auto reply = channel.Receive()) return std::move(*reply);
    if (last_chance) break;
  }
  const bool died = channel.closed();
  DismissWorker();
  if (died) return Error{Format("the worker ended while {}", NameOf(step))};
  const Error hung{Format("{} did not finish in {}", NameOf(step), FormatSpan(limit))};
  paused_[tag] = {Now() + kPauseAfterHang, hung};
  return hung;
}

}  // namespace gpuvet::host
