#pragma once

#include <optional>
#include <string_view>

#include "base/clock.h"
#include "worker/worker.h"

namespace gpuvet {

// A worker with at most one request in hand, and how long that and its present call have taken.
// Only time in which the parent was watching counts, so that a suspended command blames nobody when it goes
// on.
class WatchedWorker {
 public:
  WatchedWorker(Worker worker, Duration tick) : worker_(std::move(worker)), tick_(tick) {}

  void Begin(std::string_view request) {
    worker_.channel().Send(request);
    busy_ = true;
    activity_.reset();
    on_request_ = in_call_ = {};
    observed_at_ = Now();
  }
  void End() { busy_ = false; }

  // Call it by NextObservation() while the worker is busy.
  void Observe() {
    if (!busy_ || Now() < NextObservation()) return;
    const Duration step = std::min(Now() - observed_at_, 4 * tick_);
    observed_at_ = Now();
    const auto name = worker_.ReadName();
    const std::optional<Activity> activity = name ? name->activity : std::nullopt;
    on_request_ += step;
    in_call_ = activity == activity_ ? in_call_ + step : Duration();
    activity_ = activity;
  }
  [[nodiscard]] Time NextObservation() const { return observed_at_ + tick_; }

  Worker& worker() { return worker_; }
  [[nodiscard]] const Worker& worker() const { return worker_; }
  [[nodiscard]] bool busy() const { return busy_; }
  [[nodiscard]] const std::optional<Activity>& activity() const { return activity_; }
  [[nodiscard]] Duration on_request() const { return on_request_; }
  [[nodiscard]] Duration in_call() const { return in_call_; }

 private:
  Worker worker_;
  Duration tick_;
  bool busy_ = false;
  std::optional<Activity> activity_;
  Duration on_request_{};
  Duration in_call_{};
  Time observed_at_;
};

}  // namespace gpuvet
