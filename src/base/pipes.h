#pragma once

#include "base/fd.h"
#include "base/result.h"

// No end is passed on to a program that this process runs.
namespace gpuvet {

struct Pipe {
  enum class Blocks { kBothEnds, kWriterAlone, kNeitherEnd };
  static Result<Pipe> Open(Blocks blocks = Blocks::kBothEnds);

  Fd reader;
  Fd writer;
};

struct SocketPair {
  static Result<SocketPair> Open();

  Fd ours;
  Fd theirs;
};

}  // namespace gpuvet
