#include "base/pipes.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

namespace gpuvet {

Result<Pipe> Pipe::Open(Blocks blocks) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | (blocks == Blocks::kNeitherEnd ? O_NONBLOCK : 0)) != 0)
    return SystemError("cannot make a pipe");
  if (blocks == Blocks::kWriterAlone) fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Result<SocketPair> SocketPair::Open() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError("cannot make a socket");
  return SocketPair{Fd(ends[0]), Fd(ends[1])};
}

}  // namespace gpuvet
