#pragma once

#include <algorithm>

#include "base/clock.h"

namespace gpuvet {

// Every time limit of a collection, from the one timeout that the user gives.
struct Limits {
  Duration timeout;

  // After this long in one call on a GPU, the GPU is hung. It is above the 6 s that the driver waits for
  // firmware.
  [[nodiscard]] Duration call() const {
    return std::max<Duration>(std::min<Duration>(timeout, 10s), timeout / 3);
  }
  // At the deadline, a call that has lasted this long is hung. A shorter one was only unlucky.
  [[nodiscard]] Duration call_at_deadline() const { return std::min<Duration>(timeout / 4, 4s); }
  // After this long on one GPU, the others are given to another worker. Nobody is blamed yet.
  [[nodiscard]] Duration patience() const { return std::clamp<Duration>(timeout / 16, 50ms, 500ms); }
  [[nodiscard]] Duration tick() const { return patience() / 4; }
  // For one step of reading the host, which takes milliseconds.
  [[nodiscard]] Duration host_step() const { return std::clamp<Duration>(timeout / 5, 100ms, 5s); }
  // For another command's dying worker to go.
  [[nodiscard]] Duration doubt() const { return std::min<Duration>(timeout / 8, 3s); }
};

}  // namespace gpuvet
