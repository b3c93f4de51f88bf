#include "base/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>

#include "base/format.h"
#include "base/text.h"

namespace gpuvet {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Result<Addresses> LookUp(const std::string& host, const std::string& port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); code != 0 || found == nullptr)
    return Error{gai_strerror(code)};
  return Addresses(found, freeaddrinfo);
}

Result<Fd> ListenOn(const std::string& host, const std::string& port, const std::string& address) {
  const Result<Addresses> addresses = LookUp(host, port);
  if (!addresses) return addresses.error().Within("cannot listen on " + address);
  // Like Go, and so like dcgm-exporter, take a name's IPv4 address if it has one.
  const addrinfo* chosen = addresses->get();
  for (const addrinfo* entry = chosen->ai_next; entry != nullptr && chosen->ai_family != AF_INET;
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

std::optional<HostAndPort> SplitAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  const int64_t port = ParseInt(colon == std::string::npos ? "" : address.substr(colon + 1)).value_or(-1);
  if (port < 0 || port > 65535) return std::nullopt;
  const std::string host = address.substr(0, colon);
  return {{host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host,
           std::to_string(port)}};
}

Result<Fd> Listen(const std::string& address) {
  const std::optional<HostAndPort> parts = SplitAddress(address);
  if (!parts) return Error{Format("'{}' is not an address such as :9400 or 127.0.0.1:9400", address)};
  if (!parts->host.empty()) return ListenOn(parts->host, parts->port, address);
  Result<Fd> both_families = ListenOn("::", parts->port, address);
  if (both_families || both_families.error().system_code == EADDRINUSE) return both_families;
  return ListenOn("0.0.0.0", parts->port, address);
}

Result<Fd> Connect(const HostAndPort& address, Duration patience) {
  const Result<Addresses> addresses = LookUp(address.host, address.port);
  if (!addresses) return addresses.error().Within("cannot look up " + address.host);
  Error error;
  for (const addrinfo* entry = addresses->get(); entry != nullptr; entry = entry->ai_next) {
    Fd socket(::socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval limit{ToMs(patience) / 1000, ToMs(patience) % 1000 * 1000};
    if (socket) setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (socket && connect(socket.get(), entry->ai_addr, entry->ai_addrlen) == 0) return socket;
    if (errno == EINPROGRESS) errno = ETIMEDOUT;
    error = SystemError("cannot connect to", address.host);
  }
  return error;
}

}  // namespace gpuvet
