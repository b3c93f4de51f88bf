#pragma once

#include "sources/dcgm/abi.h"
#include "worker/vendor_library.h"

// Each DCGM function that gpuvet calls: its symbol without "dcgm", and its parameters. Add at the end.
// clang-format off
#define GPUVET_DCGM_FUNCTIONS(F) \
  F(Init) \
  F(Shutdown) \
  F(Connect_v2, const char*, ConnectV2Params_v2*, Handle*) \
  F(Disconnect, Handle) \
  F(StartEmbedded, unsigned, Handle*) \
  F(StopEmbedded, Handle) \
  F(GetAllSupportedDevices, Handle, unsigned*, int*) \
  F(GroupCreate, Handle, unsigned, const char*, Handle*) \
  F(GroupAddDevice, Handle, Handle, unsigned) \
  F(FieldGroupCreate, Handle, int, const uint16_t*, const char*, Handle*) \
  F(FieldGroupDestroy, Handle, Handle) \
  F(WatchFields, Handle, Handle, Handle, int64_t, double, int) \
  F(UnwatchFields, Handle, Handle, Handle) \
  F(EntitiesGetLatestValues, Handle, GroupEntityPair*, unsigned, uint16_t*, unsigned, unsigned, FieldValue_v2*)
// clang-format on

namespace gpuvet::dcgm {

#define GPUVET_DCGM_NAME(name, ...) std::string_view("dcgm" #name),
inline constexpr std::array kCallNames = {kLoadingCall, GPUVET_DCGM_FUNCTIONS(GPUVET_DCGM_NAME)};
#undef GPUVET_DCGM_NAME

#define GPUVET_DCGM_FUNCTION(name, ...) \
  inline constexpr Function<__VA_ARGS__> k##name{kCallNames, "dcgm" #name};
GPUVET_DCGM_FUNCTIONS(GPUVET_DCGM_FUNCTION)
#undef GPUVET_DCGM_FUNCTION

}  // namespace gpuvet::dcgm
