#include "base/run_program.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/fd.h"
#include "base/files.h"
#include "base/folders.h"
#include "base/format.h"
#include "base/pipes.h"
#include "base/processes.h"
#include "base/stop.h"
#include "base/text.h"

namespace gpuvet {
namespace {

constexpr int kLeash = 3;
constexpr Duration kTimeToDie = 250ms;

[[noreturn]] void BecomeProgram(const std::vector<char*>& arguments, const std::vector<char*>& environment) {
  setpgid(0, 0);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(arguments[0], arguments.data(), environment.data());
  (void)WriteAll(STDERR_FILENO, SystemError("cannot run", arguments[0]).message, "standard error");
  _exit(127);
}

// What left the program's process group has come to us, since we are its reaper.
void KillDescendants(pid_t program) {
  kill(-program, SIGKILL);
  for (const Time give_up = Now() + kTimeToDie; Now() < give_up;) {
    const pid_t ended = waitpid(-1, nullptr, WNOHANG);
    if (ended < 0) return;
    if (ended > 0) continue;
    for (const pid_t pid : ListProcesses()) {
      const auto stat = ReadProcessStat(pid);
      if (stat && stat->parent == getpid()) kill(pid, SIGKILL);
    }
    SleepFor(1ms);
  }
}

// The keeper outlives its parent just long enough to clean up: the leash closes however that one ends.
[[noreturn]] void BecomeKeeper(const std::vector<char*>& arguments, const std::vector<char*>& environment,
                               int leash, int output) {
  setsid();
  prctl(PR_SET_NAME, "gpuvet-keeper");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) dup2(output, standard);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(leash, kLeash);
  fcntl(kLeash, F_SETFD, FD_CLOEXEC);
  CloseDescriptorsAbove(kLeash);
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_ended, nullptr);
  const int signals = signalfd(-1, &child_ended, SFD_CLOEXEC);
  const pid_t program = fork();
  if (program == 0) BecomeProgram(arguments, environment);
  if (program < 0) _exit(errno);

  siginfo_t ended{};
  for (std::array<pollfd, 2> entries = {{{kLeash, POLLIN, 0}, {signals, POLLIN, 0}}};
       ended.si_pid == 0 && entries[0].revents == 0;) {
    poll(entries.data(), entries.size(), -1);
    signalfd_siginfo unused{};
    if (entries[1].revents != 0 && read(signals, &unused, sizeof unused) < 0) break;
    // It stays a zombie, so that its group's number cannot go to another before the kill.
    waitid(P_PID, static_cast<id_t>(program), &ended, WEXITED | WNOHANG | WNOWAIT);
  }
  KillDescendants(program);
  const int status = WaitStatusOf(ended);
  if (ended.si_pid != 0) send(kLeash, &status, sizeof status, MSG_NOSIGNAL);
  _exit(0);
}

// Returns whether it got any.
bool TakeOutput(const Fd& pipe, size_t most_bytes, std::string& output) {
  std::array<char, 16'384> chunk{};
  const ssize_t size = read(pipe.get(), chunk.data(), chunk.size());
  if (size > 0) output.append(chunk.data(), std::min(static_cast<size_t>(size), most_bytes - output.size()));
  return size > 0;
}

}  // namespace

Result<ProgramRun> RunProgram(const std::vector<std::string>& arguments, Duration limit,
                              const RunOptions& options) {
  Result<SocketPair> sockets = SocketPair::Open();
  const Result<Pipe> pipe = sockets ? Pipe::Open(Pipe::Blocks::kWriterAlone) : sockets.error();
  if (!pipe) return pipe.error().Within("cannot run " + arguments[0]);
  const Fd& leash = sockets->ours;
  const Fd& output = pipe->reader;
  const pid_t keeper = fork();
  if (keeper < 0) return SystemError("cannot run", arguments[0]);
  if (keeper == 0)
    BecomeKeeper(PointersTo(arguments), PointersTo(options.environment), sockets->theirs.get(),
                 pipe->writer.get());
  sockets->theirs.Close();

  ProgramRun run;
  std::array<pollfd, 2> entries = {{{leash.get(), POLLIN, 0}, {output.get(), POLLIN, 0}}};
  for (const Time deadline = Now() + limit; entries[0].revents == 0 && Now() < deadline;) {
    poll(entries.data(), entries.size(), PollTimeoutMs(deadline));
    TakeOutput(output, options.most_output, run.output);
    if (options.ends_on_stop && StopRequested()) break;
  }
  while (run.output.size() < options.most_output && TakeOutput(output, options.most_output, run.output))
    continue;
  if (int status = 0; recv(leash.get(), &status, sizeof status, MSG_DONTWAIT) == sizeof status)
    run.wait_status = status;
  shutdown(leash.get(), SHUT_RDWR);
  int keepers_status = 0;
  while (waitpid(keeper, &keepers_status, 0) < 0 && errno == EINTR) continue;
  if (!WIFEXITED(keepers_status) || WEXITSTATUS(keepers_status) == 0) return run;
  errno = WEXITSTATUS(keepers_status);
  return SystemError("cannot run", arguments[0]);
}

Result<std::string> OutputOf(const std::vector<std::string>& arguments, Duration limit,
                             const RunOptions& options) {
  constexpr size_t kLongestQuote = 500;
  const Result<ProgramRun> run = RunProgram(arguments, limit, options);
  if (!run) return run.error();
  if (run->wait_status == 0) return run->output;
  const std::string ending = run->wait_status ? DescribeExit(*run->wait_status)
                             : options.ends_on_stop && StopRequested()
                                 ? "was interrupted"
                                 : "did not finish in " + FormatSpan(limit);
  const std::string said = ReplaceAll(Trim(run->output).substr(0, kLongestQuote), "\n", " ");
  return Error{Format("{} {}{}{}", arguments[0], ending, said.empty() ? "" : ": ", said)};
}

std::vector<std::string> OwnEnvironment() {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  return variables;
}

std::string FindOnPath(std::string_view name) {
  const std::string folders =
      EnvironmentOr("PATH", "") + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
  for (const std::string_view folder : Split(folders, ':')) {
    std::string path = Format("{}/{}", folder, name);
    if (folder.starts_with('/') && access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

std::vector<char*> PointersTo(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

}  // namespace gpuvet
