#include "cli/output.h"

#include <unistd.h>

#include <cerrno>

#include "base/encoding.h"
#include "base/files.h"
#include "base/format.h"
#include "cli/command.h"

namespace gpuvet {

void Say(std::string_view message) {
  (void)WriteAll(STDERR_FILENO, Format("gpuvet: {}\n", Printable(message)), "standard error");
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
  if (code == EPIPE) return kExitUnknown;  // a reader such as head has seen enough
  return Fail(code == ENOENT || code == EISDIR || code == ENOTDIR ? kExitUsage : kExitUnknown,
              written.error());
}

std::optional<int> EmitPart(std::string_view text) {
  const Status written = WriteAll(STDOUT_FILENO, text, "standard output");
  if (written) return std::nullopt;
  const int code = written.error().system_code;
  return code == EPIPE || code == EINTR ? kExitOk : Fail(kExitUnknown, written.error());
}

}  // namespace gpuvet
