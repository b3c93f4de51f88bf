#pragma once

#include "base/byte_stream.h"
#include "base/result.h"
#include "features/collectives/hang_verdict.h"

// The JSON that `guard` saves and `stacks --json` prints. The stacks themselves are passed over, so
// little memory is needed, however large the job was.
namespace gpuvet::explain {

struct SavedStacks {
  collectives::HangVerdict verdict;
  int64_t saved_unix_s = 0;  // by guard's name for the file, or else 0
};

bool BeginsLikeSavedStacks(std::string_view start);
Result<SavedStacks> ReadSavedStacks(const std::string& path, ByteStream& file);

}  // namespace gpuvet::explain
