#include "base/stop.h"

#include <atomic>
#include <csignal>

namespace gpuvet {
namespace {

std::atomic<int> stop_signal = 0;

}  // namespace

void CatchStopSignals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action = {};
    action.sa_handler = [](int caught) { stop_signal = caught; };
    sigaction(number, &action, nullptr);
  }
}

bool StopRequested() { return stop_signal != 0; }

void DieIfStopRequested() {
  if (!StopRequested()) return;
  signal(stop_signal, SIG_DFL);
  raise(stop_signal);
}

}  // namespace gpuvet
