#include "base/folders.h"
#include "base/format.h"
#include "base/text.h"
#include "sources/host/survey.h"

namespace gpuvet::host {
namespace {

constexpr size_t kMostModules = 900;

constexpr auto kSysctls =
    Names("kernel.perf_event_paranoid", "kernel.perf_event_mlock_kb", "kernel.kptr_restrict",
          "kernel.dmesg_restrict", "kernel.yama.ptrace_scope", "kernel.nmi_watchdog", "kernel.numa_balancing",
          "kernel.randomize_va_space", "kernel.pid_max", "kernel.shmmax", "kernel.tainted",
          "kernel.unprivileged_userns_clone", "kernel.apparmor_restrict_unprivileged_userns",
          "vm.overcommit_memory", "vm.overcommit_ratio", "vm.max_map_count", "vm.swappiness",
          "vm.zone_reclaim_mode", "vm.nr_hugepages", "fs.nr_open", "fs.aio-max-nr", "net.core.rmem_max",
          "net.core.wmem_max", "net.core.somaxconn", "net.ipv4.ip_local_port_range",
          "net.ipv4.tcp_congestion_control", "net.ipv4.conf.all.rp_filter", "net.ipv4.conf.all.arp_ignore",
          "net.ipv6.conf.all.disable_ipv6");

// No other variable is kept, since any may hold a secret.
constexpr auto kVariables =
    Names("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_CACHE_DISABLE", "CUDA_CACHE_MAXSIZE",
          "NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES");

TextMap ReadLimits(const Root& root) {
  TextMap limits;
  const std::string text = ReadAttribute(root / "/proc/self/limits");
  for (std::string_view line : Split(text, '\n')) {
    if (!Consume(line, "Max ")) continue;
    std::string name;
    for (const std::string_view word : Words(line)) {
      if (word == "unlimited" || IsDigit(word[0])) {
        limits[name] = word;
        break;
      }
      name.append(name.empty() ? "" : "_").append(word);
    }
  }
  return limits;
}

TextMap ReadModules(const Root& root) {
  TextMap modules;
  const std::string text = ReadAttribute(root / "/proc/modules");
  for (std::string_view line : Split(text, '\n')) {
    const std::string name(TakeUntil(line, ' '));
    if (modules.size() < kMostModules)
      modules[name] = ReadAttribute(root / Format("/sys/module/{}/version", name));
  }
  // Under some runtimes /proc/modules is empty, and sysfs still has them.
  for (const char* name : {"nvidia", "nvidia_uvm", "nvidia_peermem", "nv_peer_mem", "nouveau"}) {
    if (text.empty() && Exists(root / Format("/sys/module/{}", name)))
      modules[name] = ReadAttribute(root / Format("/sys/module/{}/version", name));
  }
  return modules;
}

std::string ContainerEngine(const Root& root) {
  for (const auto& [marker, engine] : {std::pair{"/.singularity.d", "apptainer"},
                                       {"/run/.containerenv", "podman"},
                                       {"/var/run/secrets/kubernetes.io", "kubernetes"},
                                       {"/.dockerenv", "docker"}}) {
    if (Exists(root / marker)) return engine;
  }
  if (!EnvironmentOr("ENROOT_PID", "").empty()) return "enroot";
  if (!EnvironmentOr("KUBERNETES_SERVICE_HOST", "").empty()) return "kubernetes";
  return ReadAttribute(root / "/run/systemd/container");
}

std::optional<bool> SecureBoot(const Root& root) {
  const std::string folder = root / "/sys/firmware/efi/efivars";
  const std::string variable =
      ReadFile(folder + "/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c").value_or("");
  return variable.empty() ? std::nullopt : std::optional(variable.back() == 1);
}

bool IsVirtualMachine(const Root& root) {
  // The first CPU will do, and the kernel makes the others' lines only when they are read.
  const std::string first_cpu = ReadStart(root / "/proc/cpuinfo", 4096);
  return Contains(first_cpu, " hypervisor") || Exists(root / "/sys/hypervisor/type");
}

void AddMemoryErrors(const Root& root, System& system) {
  const std::string controllers = root / "/sys/devices/system/edac/mc";
  for (const std::string& name : ListFolder(controllers).value_or({})) {
    const auto add = [&](const char* file, std::optional<int64_t>& sum) {
      if (const auto count = ParseCount(ReadAttribute(Format("{}/{}/{}", controllers, name, file))))
        sum = AsCount(sum.value_or(0) + *count);
    };
    add("ce_count", system.corrected_memory_errors);
    add("ue_count", system.uncorrected_memory_errors);
  }
}

}  // namespace

Section<System> ReadSystem(const Root& root, const SurveyQuery& /*query*/) {
  System system{.kernel_release = ReadAttribute(root / "/proc/sys/kernel/osrelease"),
                .command_line = WithoutSecrets(ReadAttribute(root / "/proc/cmdline"), ' '),
                .container = ContainerEngine(root),
                .virtual_machine = IsVirtualMachine(root),
                .secure_boot = SecureBoot(root),
                .limits = ReadLimits(root),
                .modules = ReadModules(root)};
  if (system.kernel_release.empty()) {
    const std::string banner = ReadAttribute(root / "/proc/version");
    std::string_view rest = After(banner, "Linux version ");
    system.kernel_release = TakeUntil(rest, ' ');
  }
  for (const std::string_view name : kSysctls) {
    const std::string value = ReadAttribute(root / ("/proc/sys/" + ReplaceAll(name, ".", "/")));
    if (!value.empty()) system.sysctls[std::string(name)] = ReplaceAll(value, "\t", " ");
  }
  for (const std::string_view name : kVariables) {
    if (const char* value = std::getenv(std::string(name).c_str()))
      system.environment[std::string(name)] = value;
  }
  AddMemoryErrors(root, system);
  return system;
}

}  // namespace gpuvet::host
