#pragma once

#include <cstdint>
#include <string_view>

#include "base/enum_names.h"

namespace gpuvet::profile {

// What a stack is for, as far as its frames are known.
enum class Activity : uint8_t {
  kOwnWork,
  kData,
  kCheckpoint,
  kIo,
  kRanks,
  kJoining,  // the ranks meet for the first time, or part
  kGpuSync,
  kGil,
  kGc,
  kImports,
  kCompiling,
  kThreadPool,
  kOtherProcess,
};
constexpr auto NamesOf(Activity /*unused*/) {
  return Names("", "waiting for data", "saving a checkpoint", "input and output", "waiting for other ranks",
               "meeting the other ranks", "waiting for the GPU", "waiting for the GIL", "garbage collection",
               "imports", "compiling", "waiting for its thread pool", "waiting for another process");
}

// Frames that stand for others in a readable stack.
inline constexpr const char* kImportsFrame = "[imports]";
inline constexpr const char* kWorkerFrame = "[worker process]";

// The homes of a trace's operators and calls to CUDA, and of its ranges.
inline constexpr const char* kOperatorHome = "[operator]";
inline constexpr const char* kRangeHome = "[range]";

// Those of the functions that stand for kernels in a comparison.
inline constexpr const char* kKernelHome = "[GPU]";
inline constexpr const char* kNcclHome = "[NCCL]";

// Whose code a function is. A place is named after the nearest of the highest kind.
enum class Owner : uint8_t { kPlatform, kPackage, kUser };

// Functions that tell what a thread is.
enum class Landmark : uint8_t {
  kNone,
  kOptimizerStep,
  kBackward,
  kAutogradEngine,
  kLoaderInProcess,
  kLoaderWorker,
  kWorkerRoot
};

struct FunctionTraits {
  Activity activity = Activity::kOwnWork;
  Owner owner = Owner::kPlatform;
  Landmark landmark = Landmark::kNone;
  bool is_plumbing = false;  // it only passes a call on, as PyTorch's dispatcher does
};

struct StackTraits {
  uint32_t own_node = 0;  // 0 if all of it is the platform's
  Owner owner = Owner::kPlatform;
  Activity activity = Activity::kOwnWork;
  Landmark landmark = Landmark::kNone;  // the innermost
  bool imports_library = false;         // with no code of the user's below
};

// Whether it is the name of a call to CUDA or HIP.
bool IsGpuCall(std::string_view name);

// `home` is the path of its program, library or Python file.
FunctionTraits TraitsOf(std::string_view name, std::string_view home, bool is_python);
// Of the stack `node`, in which `caller` calls `function`.
StackTraits TraitsOfCall(const StackTraits& caller, const FunctionTraits& function, uint32_t node);

}  // namespace gpuvet::profile
