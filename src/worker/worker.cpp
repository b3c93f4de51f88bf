#include "worker/worker.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/clock.h"
#include "base/files.h"
#include "base/folders.h"
#include "base/pipes.h"
#include "base/processes.h"

namespace gpuvet {
namespace {

// The parent may have threads, so only async-signal-safe calls are allowed here.
[[noreturn]] void BecomeWorker(int socket, int output, const char* const* arguments) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // What the terminal sends to the whole group is the parent's to act on. Blocked, not ignored, so that
  // SIGTERM can be picked up between calls and never interrupts one.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP}) sigaddset(&blocked, number);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);

  // An inherited standard error alone would keep the caller's pipe open behind a worker that cannot be
  // killed.
  int nothing = open("/dev/null", O_RDWR);
  if (nothing < 0) nothing = open("/", O_RDONLY);
  dup2(nothing, STDIN_FILENO);
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) dup2(output >= 0 ? output : nothing, standard);
  dup2(socket, kWorkerSocket);
  fcntl(kWorkerSocket, F_SETFD, 0);
  execv("/proc/self/exe", const_cast<char* const*>(arguments));
  _exit(127);
}

}  // namespace

Result<Worker> Worker::Start(const WorkerKind& kind, const Fd& output) {
  Result<SocketPair> sockets = SocketPair::Open();
  if (!sockets) return sockets.error().Within("cannot start a worker");

  const std::string name(kind.name);
  const std::string parent = std::to_string(getpid());
  const std::string run_folder = CanonicalPath(RunFolder());
  const std::array<const char*, 5> arguments = {kWorkerProgramName, name.c_str(), parent.c_str(),
                                                run_folder.c_str()};
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot start a worker");
  if (pid == 0) BecomeWorker(sockets->theirs.get(), output.get(), arguments.data());
  return Worker(pid, std::move(sockets->ours));
}

std::optional<WorkerName> Worker::ReadName() const { return WorkerName::Parse(ProcessName(pid_)); }

std::optional<int> Worker::AwaitExitStatus() const {
  for (const Time give_up = Now() + 100ms; Now() < give_up; SleepFor(1ms)) {
    siginfo_t info{};
    if (waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) != 0) break;
    if (info.si_pid != 0) return WaitStatusOf(info);
  }
  return std::nullopt;
}

}  // namespace gpuvet
