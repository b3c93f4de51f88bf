#include "cli/output.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

#include "base/encoding.h"
#include "base/files.h"
#include "base/format.h"
#include "cli/command.h"
#include "render/json.h"

namespace gpuvet {

namespace {

bool json_log = false;

}  // namespace

void UseJsonLog() { json_log = true; }

void Say(std::string_view message) {
  const std::string line = json_log ? LogLineAsJson(message) : Format("gpuvet: {}\n", Printable(message));
  (void)WriteAll(STDERR_FILENO, line, "standard error");
}

void Log(std::string_view message) {
  if (pollfd log{STDERR_FILENO, POLLOUT, 0}; poll(&log, 1, 0) == 1) Say(message);
}

int Fail(int exit_status, const Error& error) {
  Say(error.message);
  return exit_status;
}

int Emit(std::string_view text, const std::string& file) {
  const bool to_file = !file.empty() && file != "-";
  const Status written = to_file ? WriteFileAtomically(file, text, Audience::kByUmask)
                                 : WriteAll(STDOUT_FILENO, text, "standard output");
  if (written) return kExitOk;
  const int code = written.error().system_code;
  if (code == EPIPE && !to_file) return kExitUnknown;  // a reader such as head has seen enough
  return Fail(code == ENOENT || code == EISDIR || code == ENOTDIR ? kExitUsage : kExitUnknown,
              written.error());
}

std::optional<int> EmitPart(std::string_view text) {
  const Status written = WriteAll(STDOUT_FILENO, text, "standard output");
  if (written) return std::nullopt;
  const int code = written.error().system_code;
  return code == EPIPE || code == EINTR ? kExitOk : Fail(kExitUnknown, written.error());
}

int ExitStatusOf(Verdict verdict, bool strict, int written) {
  if (verdict == Verdict::kFail || (strict && verdict == Verdict::kWarn)) return kExitFindings;
  return verdict == Verdict::kUnknown ? kExitUnknown : written;
}

Progress::Progress() : next_(isatty(STDERR_FILENO) == 1 ? Now() + 500ms : Time::max()) {}

Progress::~Progress() {
  if (shown_) (void)WriteAll(STDERR_FILENO, "\r\x1b[K", "standard error");
}

void Progress::Show(const std::function<std::string()>& describe) {
  constexpr size_t kNarrowTerminal = 70;
  if (next_ == Time::max() || Now() < next_) return;
  next_ = Now() + 100ms;
  shown_ = true;
  (void)WriteAll(STDERR_FILENO, Format("\r{}\x1b[K", Shorten(Printable(describe()), kNarrowTerminal)),
                 "standard error");
}

}  // namespace gpuvet
