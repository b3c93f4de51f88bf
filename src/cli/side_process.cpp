#include "cli/side_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/clock.h"
#include "base/processes.h"

namespace gpuvet {
namespace {

constexpr Duration kTimeToLeave = 500ms;
constexpr int kKept = 3;

}  // namespace

SideProcess::SideProcess(Fd kept, const std::function<void(Fd)>& run) {
  const pid_t parent = getpid();
  pid_ = kept ? fork() : -1;
  if (pid_ != 0) return;
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int nothing = open("/dev/null", O_RDWR);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nothing, standard);
  dup2(kept.get(), kKept);
  CloseDescriptorsAbove(kKept);
  signal(SIGTERM, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (getppid() == parent) run(Fd(kKept));
  _exit(0);
}

SideProcess::~SideProcess() {
  if (pid_ <= 0) return;
  kill(pid_, SIGTERM);
  for (const Time deadline = Now() + kTimeToLeave; Now() < deadline; SleepFor(200us)) {
    if (waitpid(pid_, nullptr, WNOHANG) != 0) return;
  }
  kill(pid_, SIGKILL);
}

}  // namespace gpuvet
