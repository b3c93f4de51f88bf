#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <functional>

#include "base/folders.h"
#include "base/format.h"
#include "base/guarded_paths.h"
#include "base/run_program.h"
#include "base/text.h"
#include "base/version.h"
#include "binary/driver_library.h"
#include "binary/library_search.h"
#include "sources/host/open_devices.h"
#include "sources/host/survey.h"

namespace gpuvet::host {
namespace {

std::optional<DriverLibrary> FindDriverLibrary(const Root& root, const SurveyQuery& query,
                                               std::string_view name) {
  std::vector<std::string> folders = binary::SplitSearchPath(EnvironmentOr("LD_LIBRARY_PATH", ""));
  std::erase_if(folders, [&](const std::string& folder) {
    return !folder.starts_with('/') || query.IsOnHungMount(folder);
  });
  // The variable is this process's own, so under --root its folders may be meant either way.
  for (const Root& base : {root, Root()}) {
    const auto tree = binary::FolderTree(base);
    if (const auto path = binary::LibrarySearch(*tree, binary::OwnMachine()).InFolders(folders, name))
      return binary::IdentifyDriverLibrary(*tree, *path);
  }
  const auto tree = binary::FolderTree(root);
  const auto path = binary::LibrarySearch(*tree, binary::OwnMachine()).InSystem(name);
  return path ? std::optional(binary::IdentifyDriverLibrary(*tree, *path)) : std::nullopt;
}

std::string VersionAfter(std::string_view text, std::string_view marker) {
  const size_t at = text.rfind(marker);
  for (const std::string_view word :
       Words(at == std::string_view::npos ? "" : text.substr(at, marker.size() + 30))) {
    if (Contains(word, ".") && Version::Parse(word)) return std::string(word);
  }
  return {};
}

// Asks the program, since its log may be from before an upgrade.
Section<std::string> FabricManagerVersion(const Root& root, const SurveyQuery& query) {
  constexpr std::string_view kMarker = "Fabric Manager version";
  const std::string program = FindProgram(root, "nv-fabricmanager");
  if (program.empty()) return Missing{Absence::kUnsupported, "Fabric Manager is not installed"};
  const Status trusted = CheckTrusted(program);
  const Result<ProgramRun> run =
      trusted ? RunProgram({program, "--version"}, FromMs(query.limit_ms) / 2) : trusted.error();
  if (!run) return Missing::From(run.error());
  if (std::string version = VersionAfter(run->output, kMarker); !version.empty()) return version;
  return Missing{Absence::kFailed, program + " --version gave none"};
}

TextMap ModuleParameters(const Root& root) {
  TextMap parameters;
  const std::string text = ReadAttribute(root / "/proc/driver/nvidia/params");
  for (std::string_view line : Split(text, '\n')) {
    const std::string name(TakeUntil(line, ':'));
    parameters[name] = Trim(line);
  }
  return parameters;
}

std::string ExpectedDevice(std::string_view suffix, std::string_view registered_majors) {
  if (suffix == "ctl") return Format("{}:{}", kDriverMajor, kControlMinor);
  if (ParseInt(suffix) >= 0) return Format("{}:{}", kDriverMajor, suffix);
  for (const std::string_view line : Split(registered_majors, '\n')) {
    const auto words = Words(line);
    if (suffix == "-uvm" && words.size() == 2 && words[1] == "nvidia-uvm") return Format("{}:0", words[0]);
  }
  return {};
}

std::vector<DeviceFile> DeviceFiles(const Root& root) {
  const std::string registered_majors = ReadAttribute(root / "/proc/devices");
  std::vector<DeviceFile> files;
  for (const std::string& name : ListFolder(root / "/dev").value_or({})) {
    std::string_view suffix = name;
    struct stat info {};
    if (!Consume(suffix, "nvidia") || (suffix != "ctl" && suffix != "-uvm" && !(ParseInt(suffix) >= 0)))
      continue;
    if (stat((root / ("/dev/" + name)).c_str(), &info) != 0) continue;
    // A copy of /dev that was made without privileges has plain files in place of devices.
    const bool is_stand_in = !root.folder().empty() && S_ISREG(info.st_mode);
    files.push_back({"/dev/" + name, Format("{:04o}", info.st_mode & 0777U),
                     S_ISCHR(info.st_mode) ? Format("{}:{}", major(info.st_rdev), minor(info.st_rdev)) : "",
                     is_stand_in ? "" : ExpectedDevice(suffix, registered_majors)});
  }
  return files;
}

bool IsDriverModule(std::string_view name) {
  if (!Consume(name, "nvidia")) return false;
  name = name.substr(0, name.find(".ko"));
  // Debian names it after its package: nvidia-current, nvidia-tesla-535, nvidia-current-open.
  return name.empty() || name.ends_with("current") || name.ends_with("open") || name.ends_with("tesla") ||
         IsDigit(name.back());
}

bool HasDriverModule(const std::string& folder) {
  const std::string index = ReadFile(folder + "/modules.dep", 16 * kMiB).value_or("");
  for (std::string_view rest = index; !(rest = After(rest, "/nvidia")).empty();) {
    const std::string name = "nvidia" + std::string(rest.substr(0, rest.find_first_of("/: \n")));
    if (Contains(name, ".ko") && IsDriverModule(name)) return true;
  }
  for (const char* place : {"/updates", "/extra", "/weak-updates", "/kernel/drivers/video"}) {
    for (const std::string& file : FilesUnder(folder + place).value_or({})) {
      if (Contains(BaseName(file), ".ko") && IsDriverModule(BaseName(file))) return true;
    }
  }
  return false;
}

// Removing a kernel often leaves its folder of modules behind.
std::vector<InstalledKernel> InstalledKernels(const Root& root) {
  const std::string modules =
      Exists(root / "/lib/modules") ? root / "/lib/modules" : root / "/usr/lib/modules";
  std::vector<std::string> releases = ListFolder(modules).value_or({});
  const auto boots = [&](const std::string& release) {
    return Exists(root / ("/boot/vmlinuz-" + release)) || Exists(Format("{}/{}/vmlinuz", modules, release));
  };
  if (std::ranges::any_of(releases, boots)) std::erase_if(releases, std::not_fn(boots));
  std::erase_if(releases, [](const std::string& release) {
    return !IsDigit(release[0]) || release.ends_with("debug");
  });
  std::ranges::sort(releases, NaturallyBefore);
  std::vector<InstalledKernel> kernels;
  kernels.reserve(releases.size());
  for (const std::string& release : releases)
    kernels.push_back({release, HasDriverModule(Format("{}/{}", modules, release))});
  return kernels;
}

}  // namespace

Section<DriverStack> ReadDriverStack(const Root& root, const SurveyQuery& query) {
  if (query.driver_released) return Missing{Absence::kNotRead, "the driver is released (gpuvet release)"};
  return DriverStack{
      .libcuda = FindDriverLibrary(root, query, "libcuda.so.1"),
      .nvml = FindDriverLibrary(root, query, "libnvidia-ml.so.1"),
      .fabric_manager_version = FabricManagerVersion(root, query),
      .has_nvidia_modprobe = !FindProgram(root, "nvidia-modprobe").empty(),
      .open_module = Contains(ReadAttribute(root / "/proc/driver/nvidia/version"), "Open Kernel"),
      .module_parameters = ModuleParameters(root),
      .device_files = DeviceFiles(root),
      .kernels = InstalledKernels(root)};
}

}  // namespace gpuvet::host
