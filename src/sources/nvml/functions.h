#pragma once

#include <array>
#include <string_view>

#include "sources/nvml/abi.h"
#include "worker/worker_name.h"

// Each NVML function that gpuvet calls: its symbol without "nvml", and its parameters.
// clang-format off
#define GPUVET_NVML_FUNCTIONS(F) \
  F(Init_v2) \
  F(Shutdown) \
  F(SystemGetDriverVersion, char*, unsigned) \
  F(SystemGetNVMLVersion, char*, unsigned) \
  F(SystemGetCudaDriverVersion_v2, int*) \
  F(SystemGetProcessName, unsigned, char*, unsigned) \
  F(DeviceGetCount_v2, unsigned*) \
  F(DeviceGetHandleByIndex_v2, unsigned, Device*) \
  F(DeviceGetPciInfo_v3, Device, PciInfo*) \
  F(DeviceGetPciInfo_v2, Device, PciInfo*) \
  F(DeviceGetUUID, Device, char*, unsigned) \
  F(DeviceGetName, Device, char*, unsigned) \
  F(DeviceGetSerial, Device, char*, unsigned) \
  F(DeviceGetBoardPartNumber, Device, char*, unsigned) \
  F(DeviceGetVbiosVersion, Device, char*, unsigned) \
  F(DeviceGetInforomImageVersion, Device, char*, unsigned) \
  F(DeviceGetInforomVersion, Device, unsigned, char*, unsigned) \
  F(DeviceGetBrand, Device, unsigned*) \
  F(DeviceGetMinorNumber, Device, unsigned*) \
  F(DeviceGetPersistenceMode, Device, unsigned*) \
  F(DeviceGetMigMode, Device, unsigned*, unsigned*) \
  F(DeviceGetEccMode, Device, unsigned*, unsigned*) \
  F(DeviceGetGridLicensableFeatures_v4, Device, GridLicensableFeatures*) \
  F(DeviceGetPerformanceState, Device, unsigned*) \
  F(DeviceGetClockInfo, Device, unsigned, unsigned*) \
  F(DeviceGetCurrentClocksEventReasons, Device, uint64_t*) \
  F(DeviceGetCurrentClocksThrottleReasons, Device, uint64_t*) \
  F(DeviceGetUtilizationRates, Device, Utilization*) \
  F(DeviceGetEncoderUtilization, Device, unsigned*, unsigned*) \
  F(DeviceGetDecoderUtilization, Device, unsigned*, unsigned*) \
  F(DeviceGetMemoryInfo_v2, Device, Memory_v2*) \
  F(DeviceGetMemoryInfo, Device, Memory*) \
  F(DeviceGetTemperature, Device, unsigned, unsigned*) \
  F(DeviceGetTemperatureV, Device, Temperature_v1*) \
  F(DeviceGetTemperatureThreshold, Device, unsigned, unsigned*) \
  F(DeviceGetMarginTemperature, Device, MarginTemperature_v1*) \
  F(DeviceGetFanSpeed, Device, unsigned*) \
  F(DeviceGetPowerUsage, Device, unsigned*) \
  F(DeviceGetEnforcedPowerLimit, Device, unsigned*) \
  F(DeviceGetFieldValues, Device, int, FieldValue*) \
  F(DeviceGetRetiredPages, Device, unsigned, unsigned*, uint64_t*) \
  F(DeviceGetRemappedRows, Device, unsigned*, unsigned*, unsigned*, unsigned*) \
  F(DeviceGetSramEccErrorStatus, Device, EccSramErrorStatus_v1*) \
  F(DeviceGetCurrPcieLinkGeneration, Device, unsigned*) \
  F(DeviceGetMaxPcieLinkGeneration, Device, unsigned*) \
  F(DeviceGetCurrPcieLinkWidth, Device, unsigned*) \
  F(DeviceGetMaxPcieLinkWidth, Device, unsigned*) \
  F(DeviceGetPcieReplayCounter, Device, unsigned*) \
  F(DeviceGetPcieThroughput, Device, unsigned, unsigned*) \
  F(DeviceGetNvLinkState, Device, unsigned, unsigned*) \
  F(DeviceGetGpuFabricInfoV, Device, void*) \
  F(DeviceGetGpuFabricInfo, Device, GpuFabricInfo*) \
  F(DeviceGetComputeRunningProcesses_v3, Device, unsigned*, void*) \
  F(DeviceGetComputeRunningProcesses_v2, Device, unsigned*, void*) \
  F(DeviceGetComputeRunningProcesses, Device, unsigned*, void*) \
  F(DeviceGetGraphicsRunningProcesses_v3, Device, unsigned*, void*) \
  F(DeviceGetGraphicsRunningProcesses_v2, Device, unsigned*, void*) \
  F(DeviceGetGraphicsRunningProcesses, Device, unsigned*, void*) \
  F(DeviceGetMPSComputeRunningProcesses_v3, Device, unsigned*, void*) \
  F(DeviceGetMPSComputeRunningProcesses_v2, Device, unsigned*, void*) \
  F(DeviceGetMPSComputeRunningProcesses, Device, unsigned*, void*)
// clang-format on

namespace gpuvet::nvml {

// Loading the library runs its constructors, so it is watched like a call.
inline constexpr std::string_view kLoadingCall = "dlopen";

#define GPUVET_NVML_NAME(name, ...) std::string_view("nvml" #name),
inline constexpr std::array kCallNames = {GPUVET_NVML_FUNCTIONS(GPUVET_NVML_NAME) kLoadingCall};
#undef GPUVET_NVML_NAME

template <class... Parameters>
struct Function {
  std::string_view name;
  uint16_t tag = CallTag(name);
  size_t index = [this] {
    size_t i = 0;
    while (kCallNames.at(i) != name) ++i;
    return i;
  }();
};

#define GPUVET_NVML_FUNCTION(name, ...) inline constexpr Function<__VA_ARGS__> k##name{"nvml" #name};
GPUVET_NVML_FUNCTIONS(GPUVET_NVML_FUNCTION)
#undef GPUVET_NVML_FUNCTION

// The name behind a tag in a worker's name.
constexpr std::string_view CallName(uint16_t tag) {
  for (const std::string_view name : kCallNames) {
    if (CallTag(name) == tag) return name;
  }
  return "an NVML call";
}

}  // namespace gpuvet::nvml
