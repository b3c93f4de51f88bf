#include "model/catalogue.h"
#include "model/kernel_event.h"

namespace gpuvet {

std::span<const CatalogueEntry> Catalogue() {
  using enum Severity;
  using enum Action;
  using enum Confidence;
  using namespace steps;
  constexpr std::string_view kReadLog = "$ dmesg | grep NVRM";
  constexpr std::string_view kReturn =
      "Take the GPU out of service, and send the vendor the report that this makes:";
  constexpr std::string_view kCooling =
      "Check the fans, the airflow, the inlet temperature and the heat sink.";
  constexpr std::string_view kShowSlowdown = "$ nvidia-smi -q -d TEMPERATURE,POWER,PERFORMANCE -i {gpu}";
  constexpr std::string_view kFabricManager = "$ systemctl status nvidia-fabricmanager";
  // clang-format off
  static const std::vector<CatalogueEntry> kEntries = {
      {"driver.not-loaded", kFail, kFixNode, kCertain, "The NVIDIA driver is not loaded",
       "The kernel module is not running. Usually it was not built for this kernel, Secure Boot refused it, or nouveau holds the GPU.",
       {"$ modprobe nvidia", "If that fails, see why, and whether the module was built for this kernel:",
        "$ dmesg | grep -iE 'nvrm|nvidia|nouveau'", "$ dkms status"}},
      {"driver.no-library", kWarn, kFixNode, kCertain, "The driver's management library cannot be loaded",
       "The kernel module runs, but the loader does not find a usable libnvidia-ml.so.1, so the GPUs cannot be read.",
       {"Install the driver's user-space libraries in the kernel module's version, or add their folder to LD_LIBRARY_PATH.",
        "$ ldconfig -p | grep libnvidia-ml"}},
      {"driver.mismatch", kFail, kReboot, kCertain, "The driver and its library have different versions",
       "The driver's packages were upgraded while the old kernel module stayed loaded. No new CUDA program can start.",
       {kDrainAndReboot, "Or stop all that uses the GPUs, and load the new module:",
        "$ gpuvet release -- sh -c 'modprobe -r nvidia_drm nvidia_modeset nvidia_uvm nvidia && modprobe nvidia'"}},
      {"driver.hung", kFail, kReboot, kCertain, "The driver does not answer",
       "Its start-up, or the calls to every GPU that was tried, did not return in time. One sick GPU can hold a lock that all others need.",
       {"Look for an Xid that names the GPU behind it:", kReadLog, kDrainAndReboot,
        "Without persistence mode, start-up takes up to 3 s for each GPU: rule that out with a longer --timeout."}},
      {"driver.crashed", kFail, kFixNode, kCertain, "The driver's library crashed",
       "libnvidia-ml.so.1 ended the worker that called it, at start-up or on every GPU. The installation is damaged, or the driver has a bug.",
       {kReadLog, "Reinstall the driver or change its version, and reboot."}},
      {"driver.error", kFail, kFixNode, kLikely, "The driver does not start",
       "The library found the driver and could not use it. A container also gets this when it loses its devices after `systemctl daemon-reload`.",
       {kReadLog, "In a container, start the container anew. On the node itself, reboot."}},

      {"gpu.missing", kFail, kReboot, kCertain, "A GPU is missing",
       "The driver lists fewer GPUs than the node should have. A GPU failed to start, or has left the bus.",
       {kReadLog, "$ lspci -k -d 10de:", kPowerCycle, kReseat}},
      {"gpu.unclaimed", kWarn, kFixNode, kPossible, "A display card is not run by the NVIDIA driver",
       "It is of another model than the working GPUs. It may be a console card that this driver does not support.",
       {"If jobs should use it, see why the driver left it:", kReadLog}},
      {"gpu.lost", kFail, kReboot, kCertain, "The GPU is lost",
       "The driver can no longer reach it. It has fallen off the bus, most often through power, heat or a bad PCIe connection.",
       {kPowerCycle, kReseat}},
      {"gpu.hung", kFail, kResetGpu, kCertain, "The GPU does not answer",
       "A driver call on this GPU did not return. Its firmware has probably stopped.",
       {kReadLog, kDrain, kReset, "If the reset hangs or is refused, reboot."}},
      {"gpu.crashed", kFail, kResetGpu, kCertain, "Reading the GPU crashes the driver's library",
       "The library ended the worker during a call on this GPU.",
       {kReadLog, kDrain, kReset, "If it crashes again, change the driver's version."}},
      {"gpu.unreadable", kFail, kResetGpu, kLikely, "The GPU answers only with errors",
       "The driver lists it, but cannot open it or read anything from it. It may have fallen off the bus, or its firmware has stopped.",
       {kReadLog, kDrain, kReset, "If the reset fails, reboot."}},
      {"gpu.slow", kWarn, kNone, kPossible, "The GPU could not be read in time",
       "Its calls return, but too slowly for the deadline. The node may be overloaded, or the timeout too short.",
       {"$ gpuvet check --timeout 120"}},
      {"gpu.recovery-action", kFail, kResetGpu, kCertain, "The driver asks for recovery",
       "After a fault, the driver has decided what the GPU needs before it can be used again. The action follows its request: reset-gpu, reboot or fix-node.",
       {kDrain, kReset}},
      {kOffBusId, kFail, kReboot, kCertain, "The GPU has fallen off the bus",
       "The driver logged, without an Xid, that the GPU does not respond on the PCIe bus.",
       {kPowerCycle, kReseat}},
      {"xid", kFail, kResetGpu, kCertain, "The driver logged an Xid",
       "Each code is a finding of its own, such as xid.79, with the severity and action of its class.",
       {"Follow the fix of the code, then acknowledge it:", "$ gpuvet ack"}},
      {"sxid", kFail, kReboot, kCertain, "An NVSwitch logged an SXid",
       "Each code is a finding of its own, such as sxid.20034, with the severity and action of its class.",
       {"Follow the fix of the code, then acknowledge it:", "$ gpuvet ack"}},

      {"ecc.uncorrectable", kFail, kResetGpu, kCertain, "Uncorrectable memory errors",
       "The GPU met errors that ECC could not correct since it was last reset. A reset takes the bad memory out of use. Errors from before the last reset do not count.",
       {kDrain, kReset, "If they come back, have the GPU replaced."}},
      {"ecc.sram-threshold", kFail, kRepairHardware, kCertain, "Too many uncorrectable SRAM errors",
       "The GPU's own threshold for errors in its on-chip memory is exceeded. SRAM cannot be remapped.",
       {kReturn, kBugReport}},
      {"ecc.mode-pending", kWarn, kResetGpu, kCertain, "A change of ECC mode is pending",
       "The mode was changed, and takes effect at the next reset or reboot.", {kDrain, kReset}},
      {"memory.remap-pending", kFail, kResetGpu, kCertain, "A row remap is pending",
       "A bad memory row is marked, and stays in place until the GPU is reset.", {kDrain, kReset}},
      {"memory.remap-failed", kFail, kRepairHardware, kCertain, "A row remap failed",
       "The GPU could not replace a bad memory row. No reset cures this.", {kReturn, kBugReport}},
      {"memory.retirement-pending", kFail, kResetGpu, kCertain, "A page retirement is pending",
       "A bad memory page is marked, and stays in use until the GPU is reset.", {kDrain, kReset}},
      {"memory.retired-pages", kFail, kRepairHardware, kLikely, "Too many retired memory pages",
       "The GPU has almost no room left to retire bad pages. The limit is thresholds.retired_pages.",
       {kReturn, kBugReport}},

      {"temperature.gpu", kFail, kFixNode, kCertain, "The GPU is too hot",
       "It warns from its highest operating temperature, and fails from the one at which the hardware slows it down. The config file can set both.",
       {kCooling, kShowSlowdown}},
      {"temperature.memory", kWarn, kFixNode, kCertain, "The GPU's memory is too hot",
       "It has reached its highest operating temperature, or thresholds.memory_temperature_warn_c.",
       {kCooling, kShowSlowdown}},
      {"slowdown.thermal", kFail, kFixNode, kCertain, "Heat is slowing the GPU down",
       "It warns when the driver trims the clocks, and fails when the hardware cuts them to half or less.",
       {kCooling, kShowSlowdown}},
      {"slowdown.power-brake", kFail, kFixNode, kCertain, "The power brake is on",
       "The chassis tells the GPU to cut its clocks to half or less, usually because a power supply has failed or is overloaded.",
       {"Check the power supplies, their feeds and the event log of the BMC:", "$ ipmitool sel elist"}},
      {"slowdown.hardware", kWarn, kFixNode, kLikely, "The hardware is slowing the GPU down",
       "Neither heat nor the power brake is given as the reason. It can be a spike in power draw, and it also shows for a moment while clocks change.",
       {"If it lasts, check the GPU's power cables and supplies.", kShowSlowdown}},

      {"pcie.width", kWarn, kFixNode, kPossible, "The PCIe link is narrow",
       "The link has fewer lanes than the GPU can use. The card may be badly seated; some slots and cloud machines are built so. It is only info while the link saves power.",
       {"Compare the slot with the link:", "$ lspci -vv -s {address} | grep -E 'LnkCap|LnkSta'",
        "Reseat the card and its riser. If the width is by design, set expect.pcie_width in the config file."}},
      {"pcie.replays", kWarn, kFixNode, kLikely, "The PCIe link is resending packets",
       "Replays are rising faster than thresholds.pcie_replays_per_minute, which points to a poor connection.",
       {"$ lspci -vv -s {address} | grep -E 'CESta|LnkSta'", "Reseat the card and its riser."}},
      {"nvlink.down", kFail, kResetGpu, kLikely, "NVLinks are down",
       "It fails with fewer active links than expect.nvlinks, or than its like on a board that wires all GPUs alike. With bridges it warns. With nothing to compare, inactive links are info.",
       {"$ nvidia-smi nvlink --status -i {gpu}", kDrain, kReset, "If links stay down, have the board or bridge checked."}},
      {"nvlink.errors", kWarn, kFixNode, kLikely, "NVLink errors are rising",
       "A link had to recover within the last hour, or errors are rising faster than thresholds.nvlink_errors_per_minute.",
       {"$ nvidia-smi nvlink --errorcounters -i {gpu}", "If they go on after a reset, have the board or bridge checked."}},
      {"fabric.not-ready", kFail, kFixNode, kCertain, "The GPU has not joined the NVLink fabric",
       "Fabric Manager is not running, or could not register the GPU, so CUDA fails with error 802. It only warns while the node is starting.",
       {kFabricManager, "Fabric Manager must have the driver's version. Then:", "$ systemctl restart nvidia-fabricmanager"}},
      {"fabric.unhealthy", kFail, kFixNode, kCertain, "The NVLink fabric is not healthy",
       "The driver reports a bad route or set-up for this GPU. Reduced bandwidth alone only warns.",
       {kFabricManager, "$ nvidia-smi -q -i {gpu} | grep -A 12 Fabric"}},

      {"persistence.off", kInfo, kFixNode, kCertain, "Persistence mode is off",
       "The driver shuts the GPU down whenever its last user leaves. Jobs start seconds later, and error counts and power limits are forgotten.",
       {"$ systemctl enable --now nvidia-persistenced", "$ nvidia-smi -pm 1"}},
      {"mig.mode-pending", kWarn, kResetGpu, kCertain, "A change of MIG mode is pending",
       "The mode was changed, and takes effect at the next reset or reboot.", {kDrain, kReset}},

      {"profiling.stuck", kWarn, kFixNode, kLikely, "Profiling metrics are stuck at zero",
       "They read zero while utilisation and power show work, so they are withheld. Jobs are not affected. `serve` and `dmon` reconnect, with growing pauses, until values return.",
       {"If they do not, and a host engine runs, restart it:", "$ systemctl restart nvidia-dcgm"}},
      {"profiling.busy", kInfo, kNone, kLikely, "Another profiler owns the GPU's counters",
       "They have one owner at a time, such as Nsight or another DCGM. `serve` and `dmon` leave the profiling metrics out, and try again later.",
       {"Nothing needs doing, unless no profiler should be running."}},

      {"worker.stuck", kWarn, kReboot, kCertain, "A gpuvet worker cannot be killed",
       "It is blocked inside the kernel. While it lives, no gpuvet command tries what it is stuck on.",
       {"See where it waits, in /proc/PID/stack. It ends by itself if the call returns; if not, only a reboot removes it."}},
      {"state.file", kWarn, kFixNode, kCertain, "The file of remembered faults was damaged",
       "It has been set aside, and a new one begun. Faults that have left the kernel's log, and acknowledgements, may be forgotten.",
       {"Look through the file that was set aside, then delete it."}},
  };
  // clang-format on
  return kEntries;
}

}  // namespace gpuvet
