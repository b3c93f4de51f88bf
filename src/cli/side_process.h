#pragma once

#include <sys/types.h>

#include <functional>

#include "base/fd.h"

namespace gpuvet {

// A copy of this process that runs one function, which may block as it likes. It has no descriptor but
// `kept`, gets SIGTERM when this object goes, and dies with us. Make it while there is one thread.
class SideProcess {
 public:
  SideProcess(Fd kept, const std::function<void(Fd)>& run);
  SideProcess(const SideProcess&) = delete;
  SideProcess& operator=(const SideProcess&) = delete;
  ~SideProcess();

 private:
  pid_t pid_ = -1;
};

}  // namespace gpuvet
