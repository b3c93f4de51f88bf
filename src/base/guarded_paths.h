#pragma once

#include <sys/stat.h>

#include <string>

#include "base/fd.h"
#include "base/result.h"

// Paths that may lead through other users' folders. They are resolved one part at a time, and each part is
// judged by its open descriptor, so none can be swapped between the look and the use.
namespace gpuvet {

// An error if any user but root and the caller could change or replace the file, or any link on the way to
// it.
Status CheckTrusted(const std::string& path);

// Where a file is to be written. On the way to its folder, root follows no link of another user's.
struct Destination {
  static Result<Destination> Find(const std::string& path);

  // Only where there is a `stream`.
  [[nodiscard]] Fd OpenStream(int flags) const;
  // A fresh name in the same folder. Its ending keeps node_exporter, which reads *.prom, away.
  [[nodiscard]] std::string DraftName() const;

  Fd folder;  // for openat() and its like
  std::string name;
  struct stat present {};  // what has that name now, a link as itself; zero if nothing does
  // The device, pipe or descriptor of ours that the name stands for. Another user's link or pipe is none.
  Fd stream;
};

}  // namespace gpuvet
