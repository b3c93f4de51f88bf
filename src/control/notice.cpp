#include "control/notice.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#include "base/encoding.h"
#include "base/fd.h"
#include "base/format.h"

namespace gpuvet {

// syslog(3) waits for a logger that is stuck.
void ToSyslog(const Root& root, std::string_view message) {
  sockaddr_un address{.sun_family = AF_UNIX};
  (root / "/dev/log").copy(address.sun_path, sizeof address.sun_path - 1);
  const std::string line =
      Format("<{}>gpuvet[{}]: {}", LOG_DAEMON | LOG_NOTICE, getpid(), Printable(message));
  for (const int type : {SOCK_DGRAM, SOCK_STREAM}) {
    const Fd logger(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (connect(logger.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) continue;
    send(logger.get(), line.c_str(), line.size() + (type == SOCK_STREAM ? 1 : 0), MSG_NOSIGNAL);
    return;
  }
}

}  // namespace gpuvet
