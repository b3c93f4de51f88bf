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
#include "base/subprocess.h"
#include "base/text.h"

namespace gpuvet {
namespace {

constexpr int kLink = ChildOptions::kLinkDescriptor;
constexpr Duration kTimeForProgramToDie = 250ms;

int BecomeProgram(const std::vector<std::string>& arguments, const std::vector<std::string>& environment) {
  execve(arguments[0].c_str(), PointersTo(arguments).data(), PointersTo(environment).data());
  (void)WriteAll(STDERR_FILENO, SystemError("cannot run", arguments[0]).message, "standard error");
  return 127;
}

// What left the program's process group has come to us, since we are its reaper.
void KillDescendants(const Subprocess& program) {
  program.SignalGroup(SIGKILL);
  for (const Time give_up = Now() + kTimeForProgramToDie; Now() < give_up;) {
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

// The keeper outlives its parent just long enough to clean up: the link closes however the parent ends. It
// sends the program's status there, or exits with the errno of its own failure.
int KeepProgram(const std::vector<std::string>& arguments, const std::vector<std::string>& environment) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const sigset_t child_ended = SignalSet({SIGCHLD});
  sigprocmask(SIG_BLOCK, &child_ended, nullptr);
  const int signals = signalfd(-1, &child_ended, SFD_CLOEXEC);
  fcntl(kLink, F_SETFD, FD_CLOEXEC);
  ChildOptions options = ChildOptions::Transparent();
  options.group = ChildOptions::Group::kOwn;
  options.blocked_signals = SignalSet({});
  const Result<Subprocess> program =
      Subprocess::StartCopy(options, [&] { return BecomeProgram(arguments, environment); });
  if (!program) return program.error().system_code;

  std::optional<int> status;
  std::array<pollfd, 2> entries = {{{kLink, POLLIN, 0}, {signals, POLLIN, 0}}};
  while (!status && entries[0].revents == 0) {
    poll(entries.data(), entries.size(), -1);
    signalfd_siginfo unused{};
    if (entries[1].revents != 0 && read(signals, &unused, sizeof unused) < 0) break;
    // It stays a zombie, so that its group's number cannot go to another before the kill.
    status = program->PeekExit();
  }
  KillDescendants(*program);
  if (status) send(kLink, &*status, sizeof *status, MSG_NOSIGNAL);
  return 0;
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
  const Fd& link = sockets->ours;
  const Fd& output = pipe->reader;
  Result<Subprocess> keeper =
      Subprocess::StartCopy({.output = pipe->writer.get(),
                             .errors = pipe->writer.get(),
                             .link = sockets->theirs.get(),
                             .group = ChildOptions::Group::kOwnSession,
                             .dies_with_parent = false,
                             .name = "gpuvet-keeper"},
                            [&] { return KeepProgram(arguments, options.environment); });
  if (!keeper) return keeper.error().Within("cannot run " + arguments[0]);
  sockets->theirs.Close();

  ProgramRun run;
  std::array<pollfd, 2> entries = {{{link.get(), POLLIN, 0}, {output.get(), POLLIN, 0}}};
  for (const Time deadline = Now() + limit; entries[0].revents == 0 && Now() < deadline;) {
    poll(entries.data(), entries.size(), PollTimeoutMs(deadline));
    TakeOutput(output, options.most_output, run.output);
    if (options.ends_on_stop && StopRequested()) break;
  }
  while (run.output.size() < options.most_output && TakeOutput(output, options.most_output, run.output))
    continue;
  if (int status = 0; recv(link.get(), &status, sizeof status, MSG_DONTWAIT) == sizeof status)
    run.wait_status = status;
  shutdown(link.get(), SHUT_RDWR);
  const int keepers_status = keeper->Wait();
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
  std::string ending = "did not finish in " + FormatSpan(limit);
  if (options.ends_on_stop && StopRequested()) ending = "was interrupted";
  if (run->wait_status) ending = DescribeExit(*run->wait_status);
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

}  // namespace gpuvet
