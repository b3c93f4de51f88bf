#include "profile/record/job_process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>

#include "base/files.h"
#include "base/folders.h"
#include "base/format.h"
#include "base/pipes.h"
#include "base/processes.h"
#include "base/run_program.h"

namespace gpuvet::profile {
namespace {

// A scheduler signals a job's processes one after another.
constexpr Duration kTimeForWitness = 50ms;

[[noreturn]] void BecomeJob(const std::vector<std::string>& command, const HeldSignals& signals, int link) {
  const std::string variables = ReadToEnd(link, "the profiler", kMiB).value_or("");
  for (std::string_view entry : Split(variables, '\0')) {
    const std::string name(TakeUntil(entry, '='));
    if (!name.empty()) setenv(name.c_str(), std::string(entry).c_str(), 1);
  }
  signals.Restore();
  execvp(command[0].c_str(), PointersTo(command).data());
  const int code = errno;
  send(link, &code, sizeof code, MSG_NOSIGNAL);
  _exit(127);
}

}  // namespace

HeldSignals::HeldSignals() {
  sigfillset(&held_);
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH, SIGURG, SIGSEGV, SIGBUS, SIGILL,
                           SIGFPE, SIGPIPE, SIGXFSZ})
    sigdelset(&held_, number);
  pthread_sigmask(SIG_BLOCK, &held_, &before_);
}

int HeldSignals::Wait(Duration limit) const {
  const timespec span{ToMs(limit) / 1000, ToMs(limit) % 1000 * 1'000'000};
  const int number = sigtimedwait(&held_, nullptr, &span);
  return number < 0 || number == SIGCHLD ? 0 : number;
}

void HeldSignals::Restore() const { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

Result<JobProcess> JobProcess::Fork(const std::vector<std::string>& command, const HeldSignals& signals) {
  JobProcess job;
  Result<SocketPair> link = SocketPair::Open();
  if (!link) return link.error().Within("cannot start " + command[0]);
  job.link_ = std::move(link->ours);
  job.pid_ = fork();
  if (job.pid_ < 0) return SystemError("cannot start", command[0]);
  if (job.pid_ == 0) {
    job.link_.Close();
    BecomeJob(command, signals, link->theirs.get());
  }
  link->theirs.Close();
  job.StartWitness(signals);
  return job;
}

// Nothing in a signal tells whether it was sent to us alone or to the whole group or job. An idle process
// beside us can.
void JobProcess::StartWitness(const HeldSignals& signals) {
  Result<Pipe> news = Pipe::Open(Pipe::Blocks::kNeitherEnd);
  if (!news) return;
  witness_news_ = std::move(news->reader);
  const pid_t parent = getpid();
  witness_ = fork();
  if (witness_ != 0) return;
  link_.Close();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "signal-witness");  // so that `pkill gpuvet` is one for us alone
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(news->writer.get(), standard);
  CloseDescriptorsAbove(STDERR_FILENO);
  while (getppid() == parent) {
    if (const auto number = static_cast<char>(signals.Wait(1h)); number != 0)
      (void)WriteAll(STDOUT_FILENO, {&number, 1}, "a pipe");
  }
  _exit(0);
}

void JobProcess::EndWitness() {
  if (witness_ <= 0) return;
  kill(witness_, SIGKILL);
  waitpid(std::exchange(witness_, 0), nullptr, 0);
}

void JobProcess::LetStart() const { shutdown(link_.get(), SHUT_WR); }

Status JobProcess::Start(const TextMap& variables) {
  std::string entries;
  for (const auto& [name, value] : variables) entries += Format("{}={}", name, value) + '\0';
  (void)WriteAll(link_.get(), entries, "the job");
  LetStart();
  int code = 0;
  const bool has_failed = recv(link_.get(), &code, sizeof code, MSG_WAITALL) == sizeof code;
  link_.Close();
  if (!has_failed) return Ok();
  waitpid(pid_, nullptr, 0);
  EndWitness();
  errno = code;
  return SystemError("cannot run it");
}

void JobProcess::Forward(int signal_number) {
  pollfd news{witness_news_.get(), POLLIN, 0};
  char seen = 0;
  for (const Time deadline = Now() + kTimeForWitness;
       seen != signal_number && poll(&news, 1, PollTimeoutMs(deadline)) == 1;) {
    if (read(news.fd, &seen, 1) != 1) break;
  }
  if (seen != signal_number || getpgid(pid_) != getpgrp()) kill(pid_, signal_number);
}

std::optional<JobProcess::Ending> JobProcess::Poll() {
  Ending ending;
  if (wait4(pid_, &ending.wait_status, WNOHANG, &ending.usage) != pid_) return std::nullopt;
  EndWitness();
  return ending;
}

bool IsFound(const std::string& program) {
  if (Contains(program, "/")) return Exists(program);
  const std::string folders = EnvironmentOr("PATH", "/bin:/usr/bin");
  return std::ranges::any_of(Split(folders, ':'), [&](std::string_view folder) {
    return Exists(Format("{}/{}", folder.empty() ? "." : folder, program));
  });
}

int EndAs(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  prctl(PR_SET_DUMPABLE, 0);  // a core of ours would take the place of the job's
  signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(number);
  return 128 + number;
}

}  // namespace gpuvet::profile
