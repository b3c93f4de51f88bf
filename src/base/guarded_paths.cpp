#include "base/guarded_paths.h"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/clock.h"
#include "base/files.h"
#include "base/format.h"
#include "base/text.h"

namespace gpuvet {
namespace {

constexpr int kMostLinks = 40;  // the kernel's own limit

struct Hop {
  Fd file;
  std::string path;  // for messages
  struct stat info {};
  bool is_descriptor = false;  // it was reached by a link such as /proc/self/fd/1
};

// What is wrong with a part of a path; empty if nothing is.
using Objection = std::string (*)(const Hop&);

bool IsForeign(const Hop& hop) { return hop.info.st_uid != 0 && hop.info.st_uid != geteuid(); }

std::string ToForeignLinks(const Hop& hop) {
  return S_ISLNK(hop.info.st_mode) && IsForeign(hop) ? hop.path + " is another user's link" : "";
}

std::string ToForeignLinksAsRoot(const Hop& hop) { return geteuid() == 0 ? ToForeignLinks(hop) : ""; }

std::string ToWhatOthersCanChange(const Hop& hop) {
  const mode_t mode = hop.info.st_mode;
  const bool shielded = S_ISLNK(mode) || (S_ISDIR(mode) && (mode & S_ISVTX) != 0);
  if (IsForeign(hop)) return hop.path + " belongs to another user";
  return !shielded && (mode & (S_IWGRP | S_IWOTH)) != 0 ? "other users can write to " + hop.path : "";
}

Result<Hop> OpenHop(int folder, const std::string& name, std::string path, int flags) {
  // Only asking for a folder makes the automounter mount it.
  Hop hop{Fd(openat(folder, name.c_str(), O_PATH | O_CLOEXEC | O_DIRECTORY | flags)), std::move(path)};
  if (!hop.file && (errno == ENOTDIR || errno == ELOOP))
    hop.file = Fd(openat(folder, name.c_str(), O_PATH | O_CLOEXEC | flags));
  if (!hop.file || fstat(hop.file.get(), &hop.info) != 0) return SystemError("cannot read", hop.path);
  return hop;
}

// Only the kernel can follow the links there: their text may be "pipe:[7]".
bool IsInProc(const Hop& hop) {
  struct stat own {};
  return lstat("/proc/self", &own) == 0 && own.st_dev == hop.info.st_dev;
}

class PathWalk {
 public:
  explicit PathWalk(Objection objection) : objection_(objection) {}

  Result<Hop> From(int folder, const std::string& folder_path, std::string_view path) {
    Result<Hop> hop =
        path.starts_with('/') ? OpenHop(AT_FDCWD, "/", "/", 0) : OpenHop(folder, ".", folder_path, 0);
    for (const std::string_view name : Split(path, '/')) {
      if (hop && !name.empty()) hop = Into(*hop, std::string(name));
    }
    return hop;
  }

  Result<Hop> Into(const Hop& folder, const std::string& name) {
    const std::string path =
        Format("{}{}{}", folder.path, folder.path.empty() || folder.path.ends_with('/') ? "" : "/", name);
    Result<Hop> hop = Judged(OpenHop(folder.file.get(), name, path, O_NOFOLLOW));
    if (!hop || !S_ISLNK(hop->info.st_mode)) return hop;
    if (++links_ > kMostLinks) {
      errno = ELOOP;
      return SystemError("cannot read", path);
    }
    if (IsInProc(*hop)) {
      hop = Judged(OpenHop(folder.file.get(), name, path, 0));
      if (hop) hop->is_descriptor = true;
      return hop;
    }
    std::array<char, PATH_MAX + 1> target{};
    if (readlinkat(hop->file.get(), "", target.data(), PATH_MAX) < 0) return SystemError("cannot read", path);
    return From(folder.file.get(), folder.path, target.data());
  }

 private:
  [[nodiscard]] Result<Hop> Judged(Result<Hop> hop) const {
    if (std::string why = hop ? objection_(*hop) : ""; !why.empty()) return Error{std::move(why), EPERM};
    return hop;
  }

  Objection objection_;
  int links_ = 0;
};

}  // namespace

Status CheckTrusted(const std::string& path) {
  const std::string whole = path.starts_with('/') ? path : CanonicalPath(".") + "/" + path;
  const Result<Hop> end = PathWalk(ToWhatOthersCanChange).From(AT_FDCWD, "", whole);
  return end ? Ok() : end.error();
}

Result<Destination> Destination::Find(const std::string& path) {
  const size_t name_start = path.rfind('/') + 1;
  Result<Hop> folder = PathWalk(ToForeignLinksAsRoot).From(AT_FDCWD, "", path.substr(0, name_start));
  if (!folder && folder.error().system_code == EPERM) return folder.error().Within("cannot write " + path);
  if (!folder || name_start == path.size()) {
    errno = folder ? EISDIR : folder.error().system_code;
    return SystemError("cannot write", path);
  }
  Destination found{.name = path.substr(name_start)};
  if (fstatat(folder->file.get(), found.name.c_str(), &found.present, AT_SYMLINK_NOFOLLOW) == 0 &&
      !S_ISREG(found.present.st_mode)) {
    Result<Hop> end = PathWalk(ToForeignLinks).Into(*folder, found.name);
    if (end && (end->is_descriptor || S_ISCHR(end->info.st_mode) ||
                (S_ISFIFO(end->info.st_mode) && !IsForeign(*end))))
      found.stream = std::move(end->file);
  }
  found.folder = std::move(folder->file);
  return found;
}

Fd Destination::OpenStream(int flags) const {
  return Fd(open(Format("/proc/self/fd/{}", stream.get()).c_str(),
                 O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | flags));
}

std::string Destination::DraftName() const {
  return Format("{}.{}-{}.tmp", name, getpid(), Now().time_since_epoch().count());
}

}  // namespace gpuvet
