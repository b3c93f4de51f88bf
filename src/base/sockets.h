#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"

// TCP. Looking a name up can block.
namespace gpuvet {

struct HostAndPort {
  std::string host;
  std::string port;
};
// ":9400", "node7:9400" or "[::1]:9400".
std::optional<HostAndPort> SplitAddress(const std::string& address);

// Without a host, on all addresses of both families.
Result<Fd> Listen(const std::string& address);
// `patience` is for each of the host's addresses.
Result<Fd> Connect(const HostAndPort& address, Duration patience);

}  // namespace gpuvet
