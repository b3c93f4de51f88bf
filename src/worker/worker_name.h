#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/pci_address.h"

// A worker's process name says what it is doing: "gpuvet-nvml" when idle, and "gpuvet@" with eight coded
// characters inside a call. Setting the name costs one system call and wakes nobody. Anyone can read it
// without touching the worker's memory, also after a crash and from another command. Other releases of gpuvet
// read these names, so their coding must stay as it is.
namespace gpuvet {

struct WorkerKind {
  std::string_view name;
  char mark;
  bool holds_driver;
};

inline constexpr WorkerKind kNvmlWorker{"nvml", '@', true};
inline constexpr WorkerKind kHostWorker{"host", '+', false};
inline constexpr std::array kWorkerKinds = {&kNvmlWorker, &kHostWorker};

// Eleven bits of a hash of the call's name, so that a tag means the same in every release.
constexpr uint16_t CallTag(std::string_view call) {
  uint32_t hash = 2166136261U;
  for (const char c : call) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  return (hash ^ hash >> 16U) & 0x7FFU;
}

struct Activity {
  uint16_t call_tag = 0;
  std::optional<unsigned> slot;   // the library's index of the GPU
  std::optional<PciAddress> pci;  // without its function

  bool operator==(const Activity&) const = default;
};

struct WorkerName {
  const WorkerKind* kind = nullptr;
  std::optional<Activity> activity;

  static std::optional<WorkerName> Parse(std::string_view process_name);
  [[nodiscard]] std::string Text() const;
};

}  // namespace gpuvet
