#include "exporter/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>

#include "base/folders.h"
#include "base/format.h"
#include "base/text.h"

namespace gpuvet {
namespace {

Result<Fd> ListenOn(const std::string& host, const std::string& port, const std::string& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), port.c_str(), &hints, &found);
      code != 0 || found == nullptr) {
    return Error{Format("cannot listen on {}: {}", address, gai_strerror(code))};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // Like Go, and so like dcgm-exporter, take a name's IPv4 address if it has one.
  const addrinfo* chosen = found;
  for (const addrinfo* entry = found; entry != nullptr && chosen->ai_family != AF_INET;
       entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) chosen = entry;
  }
  Fd socket(::socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return SystemError("cannot listen on", address);
  const int on = 1;
  const int off = 0;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (chosen->ai_family == AF_INET6) setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (bind(socket.get(), chosen->ai_addr, chosen->ai_addrlen) != 0 || listen(socket.get(), SOMAXCONN) != 0) {
    return SystemError("cannot listen on", address);
  }
  return socket;
}

}  // namespace

Result<Fd> Listen(const std::string& address) {
  const size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  const int64_t number = ParseInt(port).value_or(-1);
  if (number < 0 || number > 65535)
    return Error{Format("'{}' is not an address such as :9400 or 127.0.0.1:9400", address)};
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (!host.empty()) return ListenOn(host, port, address);
  Result<Fd> both_families = ListenOn("::", port, address);
  if (both_families || both_families.error().system_code == EADDRINUSE) return both_families;
  return ListenOn("0.0.0.0", port, address);
}

Result<std::vector<Fd>> InheritListeners() {
  constexpr int kFirstPassed = 3;
  const int64_t count = ParseInt(EnvironmentOr("LISTEN_FDS", "")).value_or(0);
  if (ParseInt(EnvironmentOr("LISTEN_PID", "")) != getpid() || count < 1 || count > 64) {
    return Error{"--web-systemd-socket is set, but systemd passed no socket (LISTEN_PID, LISTEN_FDS)"};
  }
  std::vector<Fd> listeners;
  for (int descriptor = kFirstPassed; descriptor < kFirstPassed + count; ++descriptor) {
    int listens = 0;
    socklen_t size = sizeof listens;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0) {
      return Error{Format(
          "descriptor {} from systemd is no listening socket: the unit needs ListenStream= and Accept=no",
          descriptor)};
    }
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    listeners.emplace_back(descriptor);
  }
  return listeners;
}

std::string AddressOf(const Fd& listener) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getsockname(listener.get(), address, &size);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return storage.ss_family == AF_INET6 ? Format("[{}]:{}", host.data(), port.data())
                                       : Format("{}:{}", host.data(), port.data());
}

}  // namespace gpuvet
