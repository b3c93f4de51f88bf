#include "base/stop.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <vector>

namespace gpuvet {
namespace {

std::atomic<int> stop_signal = 0;
std::atomic<bool> reload_wanted = false;

}  // namespace

void CatchStopSignals() {
  std::vector<int> numbers = {SIGINT,  SIGTERM,   SIGHUP,  SIGQUIT, SIGUSR1, SIGUSR2,
                              SIGALRM, SIGVTALRM, SIGXCPU, SIGPWR,  SIGIO,   SIGABRT};
  for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) numbers.push_back(number);
  for (const int number : numbers) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action = {};
    action.sa_handler = [](int caught) { stop_signal = caught; };
    sigaction(number, &action, nullptr);
  }
}

bool StopRequested() { return stop_signal != 0; }

void CatchReloadSignal() {
  struct sigaction action {};
  action.sa_handler = [](int /*unused*/) { reload_wanted = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGHUP, &action, nullptr);
}

bool ReloadRequested() { return reload_wanted; }
bool TakeReloadRequest() { return reload_wanted.exchange(false); }

void DieIfStopRequested() {
  if (!StopRequested()) return;
  signal(stop_signal, SIG_DFL);
  raise(stop_signal);
  _exit(128 + stop_signal);  // process 1 of a container cannot die by its own signal
}

}  // namespace gpuvet
