#pragma once

#include <array>
#include <string>
#include <string_view>

#include "model/reading.h"

namespace gpuvet {

enum class FieldType { kGauge, kReal, kCounter, kFlag, kText };

struct FieldInfo {
  std::string_view key;    // in snapshots, and in the code
  std::string_view label;  // for people
  FieldType type = FieldType::kGauge;
  std::string_view unit;
  int dcgm_id = 0;
  std::string_view dcgm_name;  // the classic name, whose unit is `unit`
};

// All that can be read of a GPU.
inline constexpr auto kFields = [] {
  using enum FieldType;
  // clang-format off
  return std::to_array<FieldInfo>({
      {"brand", "Brand", kText, "", 51, "DCGM_FI_DEV_BRAND"},
      {"serial", "Serial number", kText, "", 53, "DCGM_FI_DEV_SERIAL"},
      {"part_number", "Board part number", kText},
      {"minor_number", "Device minor number"},
      {"inforom_oem_version", "InfoROM OEM version", kText, "", 56, "DCGM_FI_DEV_OEM_INFOROM_VER"},
      {"inforom_ecc_version", "InfoROM ECC version", kText, "", 80, "DCGM_FI_DEV_ECC_INFOROM_VER"},
      {"inforom_power_version", "InfoROM power version", kText, "", 81, "DCGM_FI_DEV_POWER_INFOROM_VER"},
      {"inforom_image_version", "InfoROM image version", kText, "", 82, "DCGM_FI_DEV_INFOROM_IMAGE_VER"},
      {"vbios_version", "VBIOS version", kText, "", 85, "DCGM_FI_DEV_VBIOS_VERSION"},

      {"persistence_mode", "Persistence mode", kFlag},
      {"mig_mode", "MIG mode", kFlag},
      {"mig_mode_pending", "MIG mode after the next reset", kFlag},
      {"vgpu_licensed", "vGPU licence held", kFlag, "", 526, "DCGM_FI_DEV_VGPU_LICENSE_STATUS"},
      {"recovery_action", "Recovery action that the driver asks for"},
      {"last_xid", "Last Xid that is not acknowledged", kGauge, "", 230, "DCGM_FI_DEV_XID_ERRORS"},

      {"performance_state", "Performance state"},
      {"sm_clock_mhz", "SM clock", kGauge, "MHz", 100, "DCGM_FI_DEV_SM_CLOCK"},
      {"memory_clock_mhz", "Memory clock", kGauge, "MHz", 101, "DCGM_FI_DEV_MEM_CLOCK"},
      {"utilization_percent", "GPU utilisation", kGauge, "%", 203, "DCGM_FI_DEV_GPU_UTIL"},
      {"memory_busy_percent", "Time that memory was busy", kGauge, "%", 204, "DCGM_FI_DEV_MEM_COPY_UTIL"},
      {"encoder_percent", "Encoder utilisation", kGauge, "%", 206, "DCGM_FI_DEV_ENC_UTIL"},
      {"decoder_percent", "Decoder utilisation", kGauge, "%", 207, "DCGM_FI_DEV_DEC_UTIL"},

      {"memory_total_mib", "Total memory", kGauge, "MiB", 250, "DCGM_FI_DEV_FB_TOTAL"},
      {"memory_free_mib", "Free memory", kGauge, "MiB", 251, "DCGM_FI_DEV_FB_FREE"},
      {"memory_used_mib", "Used memory", kGauge, "MiB", 252, "DCGM_FI_DEV_FB_USED"},
      {"memory_reserved_mib", "Reserved memory", kGauge, "MiB", 253, "DCGM_FI_DEV_FB_RESERVED"},

      {"temperature_c", "GPU temperature", kGauge, "C", 150, "DCGM_FI_DEV_GPU_TEMP"},
      {"max_temperature_c", "Highest operating temperature", kGauge, "C"},
      {"slowdown_temperature_c", "Slowdown temperature", kGauge, "C"},
      {"temperature_margin_c", "Margin to the highest operating temperature", kGauge, "C"},
      {"slowdown_margin_c", "Margin at which slowdown starts", kGauge, "C"},
      {"memory_temperature_c", "Memory temperature", kGauge, "C", 140, "DCGM_FI_DEV_MEMORY_TEMP"},
      {"max_memory_temperature_c", "Highest operating temperature of memory", kGauge, "C"},
      {"fan_percent", "Fan speed", kGauge, "%"},
      {"power_w", "Power draw", kReal, "W", 155, "DCGM_FI_DEV_POWER_USAGE"},
      {"power_limit_w", "Power limit", kReal, "W"},
      {"energy_mj", "Energy used since the driver was loaded", kCounter, "mJ", 156, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"},

      {"power_capped", "Held at the power limit", kFlag},
      {"hardware_slowdown", "Hardware slowdown", kFlag},
      {"hardware_thermal_slowdown", "Hardware thermal slowdown", kFlag},
      {"software_thermal_slowdown", "Software thermal slowdown", kFlag},
      {"power_brake", "Power brake", kFlag},
      {"power_violation_ns", "Time held back by power", kCounter, "ns", 240, "DCGM_FI_DEV_POWER_VIOLATION"},
      {"thermal_violation_ns", "Time held back by heat", kCounter, "ns", 241, "DCGM_FI_DEV_THERMAL_VIOLATION"},
      {"sync_boost_violation_ns", "Time held back by sync boost", kCounter, "ns", 242, "DCGM_FI_DEV_SYNC_BOOST_VIOLATION"},
      {"board_limit_violation_ns", "Time held back by the board limit", kCounter, "ns", 243, "DCGM_FI_DEV_BOARD_LIMIT_VIOLATION"},
      {"low_utilization_violation_ns", "Time held back by low utilisation", kCounter, "ns", 244, "DCGM_FI_DEV_LOW_UTIL_VIOLATION"},
      {"reliability_violation_ns", "Time held back for reliability", kCounter, "ns", 245, "DCGM_FI_DEV_RELIABILITY_VIOLATION"},

      {"ecc_mode", "ECC mode", kFlag},
      {"ecc_mode_pending", "ECC mode after the next reset", kFlag},
      {"ecc_corrected", "Corrected ECC errors since the last reset", kCounter, "", 310, "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL"},
      {"ecc_uncorrected", "Uncorrectable ECC errors since the last reset", kCounter, "", 311, "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL"},
      {"ecc_corrected_lifetime", "Corrected ECC errors in the GPU's life", kCounter, "", 312, "DCGM_FI_DEV_ECC_SBE_AGG_TOTAL"},
      {"ecc_uncorrected_lifetime", "Uncorrectable ECC errors in the GPU's life", kCounter, "", 313, "DCGM_FI_DEV_ECC_DBE_AGG_TOTAL"},
      {"sram_threshold_exceeded", "SRAM error threshold exceeded", kFlag},
      {"retired_pages_corrected", "Pages retired for corrected errors", kCounter, "", 390, "DCGM_FI_DEV_RETIRED_SBE"},
      {"retired_pages_uncorrected", "Pages retired for uncorrectable errors", kCounter, "", 391, "DCGM_FI_DEV_RETIRED_DBE"},
      {"page_retirement_pending", "Page retirement pending", kFlag, "", 392, "DCGM_FI_DEV_RETIRED_PENDING"},
      {"remapped_rows_uncorrected", "Rows remapped for uncorrectable errors", kCounter, "", 393, "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"},
      {"remapped_rows_corrected", "Rows remapped for corrected errors", kCounter, "", 394, "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS"},
      {"row_remap_failed", "Row remapping failed", kFlag, "", 395, "DCGM_FI_DEV_ROW_REMAP_FAILURE"},
      {"row_remap_pending", "Row remapping pending", kFlag, "", 396, "DCGM_FI_DEV_ROW_REMAP_PENDING"},

      {"pcie_generation", "PCIe generation"},
      {"pcie_max_generation", "Highest PCIe generation"},
      {"pcie_width", "PCIe link width", kGauge, "lanes"},
      {"pcie_max_width", "Widest PCIe link", kGauge, "lanes"},
      {"pcie_tx_kb_per_s", "PCIe data sent", kGauge, "KB/s", 200, "DCGM_FI_DEV_PCIE_TX_THROUGHPUT"},
      {"pcie_rx_kb_per_s", "PCIe data received", kGauge, "KB/s", 201, "DCGM_FI_DEV_PCIE_RX_THROUGHPUT"},
      {"pcie_replays", "PCIe replays", kCounter, "", 202, "DCGM_FI_DEV_PCIE_REPLAY_COUNTER"},

      {"nvlinks_active", "Active NVLinks"},
      {"nvlinks_inactive", "Inactive NVLinks, by number", kText},
      {"nvlink_flit_errors", "NVLink flow-control CRC errors", kCounter, "", 409, "DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"},
      {"nvlink_data_errors", "NVLink data CRC errors", kCounter, "", 419, "DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL"},
      {"nvlink_replays", "NVLink replays", kCounter, "", 429, "DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL"},
      {"nvlink_recoveries", "NVLink recoveries", kCounter, "", 439, "DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL"},
      {"nvlink0_kib", "Data moved over NVLink 0", kCounter, "KiB"},
      {"nvlink_kib", "Data moved over all NVLinks", kCounter, "KiB"},
      {"nvlink0_mb_per_s", "Data rate of NVLink 0", kGauge, "MB/s", 440, "DCGM_FI_DEV_NVLINK_BANDWIDTH_L0"},
      {"nvlink_mb_per_s", "Data rate of all NVLinks", kGauge, "MB/s", 449, "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL"},
      // These three hold nvidia-smi's words in lower case, such as "in progress", "success" and "healthy".
      {"fabric_state", "Fabric state", kText},
      {"fabric_status", "Fabric status", kText},
      {"fabric_health", "Fabric health", kText},
  });
  // clang-format on
}();

// A row of kFields. A literal key converts to one, and a key that the table lacks does not compile.
class Field {
 public:
  consteval Field(const char* key) : index_(Find(key).value().index_) {}

  static constexpr Field At(size_t index) { return {index, 0}; }
  static constexpr std::optional<Field> Find(std::string_view key) {
    for (size_t i = 0; i < kFields.size(); ++i) {
      if (kFields[i].key == key) return At(i);
    }
    return std::nullopt;
  }

  [[nodiscard]] constexpr size_t index() const { return index_; }
  [[nodiscard]] constexpr const FieldInfo& info() const { return kFields[index_]; }
  bool operator==(const Field&) const = default;

 private:
  constexpr Field(size_t index, int /*unused*/) : index_(index) {}
  size_t index_;
};

struct Readings {
  std::array<Reading, kFields.size()> values;

  Reading& operator[](Field field) { return values[field.index()]; }
  const Reading& operator[](Field field) const { return values[field.index()]; }
  bool operator==(const Readings&) const = default;
};

// "GPU temperature: 61 C".
std::string DescribeReading(Field field, const Reading& reading);

// The values of the field recovery_action. NVML and Xid 154 use the same numbers.
enum class RecoveryAction { kNone, kReset, kReboot, kDrainP2p, kDrainAndReset, kRecoverImexDomain };
constexpr auto NamesOf(RecoveryAction /*unused*/) {
  return Names("none", "reset", "reboot", "drain p2p", "drain and reset", "recover imex domain");
}

}  // namespace gpuvet
