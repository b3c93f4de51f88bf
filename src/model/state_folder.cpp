#include "model/state_folder.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>

#include "base/format.h"
#include "base/guarded_paths.h"

namespace gpuvet {
namespace {

constexpr const char* kDamaged = ".damaged";

}  // namespace

Status CheckFitForState(const std::string& path) {
  Status trusted = geteuid() == 0 ? CheckTrusted(path) : Ok();
  if (trusted || trusted.error().system_code != EPERM) return trusted;
  return trusted.error().Within(Format("root does not trust {}", path));
}

Status MakeStateFolder(const std::string& folder) {
  const Status made = MakeFolders(folder);
  return made ? CheckFitForState(folder) : made;
}

Result<Fd> OpenStateLock(const std::string& folder) {
  if (const Status made = MakeStateFolder(folder); !made) return made.error();
  const std::string path = folder + "/lock";
  Fd lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock || access(folder.c_str(), W_OK) != 0) return SystemError("cannot write in", folder);
  if (const Status fit = CheckFitForState(path); !fit) return fit.error();
  return lock;
}

Status TakeStateLock(const Fd& lock, const std::string& folder, Duration patience) {
  struct flock whole {};
  whole.l_type = F_WRLCK;
  for (const Time give_up = Now() + patience; fcntl(lock.get(), F_SETLK, &whole) != 0; SleepFor(2ms)) {
    if (errno != EAGAIN && errno != EACCES) return SystemError("cannot lock", folder);
    if (Now() >= give_up)
      return Error{Format("another gpuvet has held {}/lock for {}", folder, FormatSpan(patience))};
  }
  return Ok();
}

Status SetAside(const std::string& damaged_path) {
  const std::string aside = damaged_path + kDamaged;
  if (Exists(aside)) rename(aside.c_str(), Format("{}.{}", aside, UnixTimeMs()).c_str());
  if (rename(damaged_path.c_str(), aside.c_str()) == 0) return Ok();
  return SystemError("cannot set aside the damaged", damaged_path);
}

std::string FindSetAside(const std::string& folder) {
  for (const std::string& name : ListFolder(folder).value_or({})) {
    if (name.ends_with(kDamaged)) return Format("{}/{}", folder, name);
  }
  return {};
}

}  // namespace gpuvet
