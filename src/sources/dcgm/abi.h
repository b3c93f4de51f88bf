#pragma once

#include <array>
#include <cstdint>

// The part of libdcgm's binary interface that gpuvet uses. It is the same in major versions 2 to 4.
// The names are those of DCGM's headers without their prefix; tests/real/check_dcgm_abi.py holds them against
// those.
namespace gpuvet::dcgm {

using Return = int;
using Handle = uintptr_t;  // also of groups

inline constexpr Return kStOk = 0;
inline constexpr Return kStNotSupported = -6;
inline constexpr Return kStUnknownField = -13;
inline constexpr Return kStNoData = -14;
inline constexpr Return kStNoPermission = -17;
inline constexpr Return kStGpuNotSupported = -22;
inline constexpr Return kStRequiresRoot = -29;
inline constexpr Return kStModuleNotLoaded = -33;
inline constexpr Return kStInUse = -34;
inline constexpr Return kStProfilingNotSupported = -36;
inline constexpr Return kStProfilingLibraryError = -37;
inline constexpr Return kStProfilingMultiPass = -38;

inline constexpr unsigned kOperationModeAuto = 1;
inline constexpr unsigned kGroupEmpty = 1;
inline constexpr unsigned kFeGpu = 1;
inline constexpr unsigned kFvFlagLiveData = 1;
inline constexpr unsigned kMaxNumDevices = 32;
inline constexpr uint16_t kFiDevUuid = 54;
inline constexpr uint16_t kFtDouble = 'd';
inline constexpr uint16_t kFtInt64 = 'i';
inline constexpr uint16_t kFtString = 's';
// These values, and those just above them, stand for "no value".
inline constexpr int64_t kInt32Blank = 0x7ffffff0;
inline constexpr int64_t kInt64Blank = 0x7ffffffffffffff0;
inline constexpr double kFp64Blank = 140737488355328.0;

// NOLINTBEGIN(readability-identifier-naming): the members keep DCGM's names
struct ConnectV2Params_v2 {
  unsigned version;
  unsigned persistAfterDisconnect;
  unsigned timeoutMs;
  unsigned addressIsUnixSocket;
};

struct GroupEntityPair {
  unsigned entityGroupId;
  unsigned entityId;
};

struct FieldValue_v2 {
  unsigned version;
  unsigned entityGroupId;
  unsigned entityId;
  uint16_t fieldId;
  uint16_t fieldType;
  int status;
  unsigned unused;
  int64_t ts;
  std::array<char, 4096> value;  // a union of an int64_t, a double and text
};
// NOLINTEND(readability-identifier-naming)

}  // namespace gpuvet::dcgm
