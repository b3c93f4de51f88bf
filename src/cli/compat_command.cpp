#include <unistd.h>

#include <cerrno>

#include "base/format.h"
#include "base/run_program.h"
#include "base/shell_words.h"
#include "binary/library_search.h"
#include "cli/builtin_rules.h"
#include "cli/node_input.h"
#include "cli/output.h"
#include "compat/command_parser.h"
#include "compat/predict.h"
#include "render/json.h"
#include "render/prediction_text.h"

namespace gpuvet {
namespace {

using compat::Launch;

// Empty for what is too large to be a script, or cannot be read: the loader says what is wrong with that.
Result<std::string> ReadIfScript(const std::string& path) {
  constexpr size_t kStartBytes = size_t{64} * 1024;
  Result<std::string> text = ReadFile(path, compat::kLargestJobScript);
  if (text || (text.error().system_code == EFBIG && compat::IsJobScript(ReadStart(path, kStartBytes))))
    return text;
  return std::string();
}

class CompatCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"compat", "Say whether a program or container will run on a GPU",
            "  gpuvet compat ./solver --driver 550.54.14 --gpu h100\n"
            "  gpuvet compat ~/envs/train --from node7.json\n"
            "  gpuvet compat --image train.sqsh --runtime enroot /opt/train\n"
            "  gpuvet compat --from node7.json -- srun --container-image=./train.sqsh /opt/train",
            AfterDashes::kRead};
  }

  std::vector<Option> Options() override {
    return {{"PATH", "", "A program, library, wheel, folder or job script", Option::Paths{&paths_}},
            {"--driver", "VERSION", "The target's driver", &driver_},
            {"--sm", "N,...", "Its compute capability, such as 90", &sms_},
            {"--gpu", "NAME,...", "Or its GPU, such as a100", &gpu_names_},
            {"--cpu", "NAME", "Its CPU, if not this machine's: x86_64, aarch64 or ppc64le", &cpu_},
            {"--here", "", "The target is this machine, even if it has no driver", &here_},
            {"--image", "IMAGE", "A squashfs, SIF, OCI layout, docker save tar or root folder", &image_},
            {"--runtime", "NAME", "What starts it: enroot, docker --gpus or apptainer --nv", &runtime_},
            {"--export", "LIST", "As given to srun", &export_},
            {"--env", "NAME=VALUE", "A variable of the job", Option::Paths{&variables_}},
            {"--strict", "", "Exit 1 on a warning too", &strict_}};
  }

  int Run(const CommonOptions& common) override {
    compat::PredictOptions options{.describe = [](const std::string& id) { return DescribeFinding(id); }};
    if (const Status usable = CheckArguments(common.command); !usable)
      return Fail(kExitUsage, usable.error());
    if (const Status aimed = Aim(common, options); !aimed) return Fail(kExitUsage, aimed.error());
    const Result<Prediction> prediction = Predict(common.command, options);
    if (!prediction) return Fail(kExitUsage, prediction.error());
    const int written = Emit(common.json ? PredictionAsJson(*prediction)
                                         : RenderPrediction(*prediction, Terminal::OfStandardOutput()));
    return ExitStatusOf(prediction->report.verdict(), strict_, written);
  }

 private:
  Result<Launch> LaunchFromOptions() {
    Launch launch{.image = image_,
                  .program = paths_.empty() ? "" : paths_[0],
                  .job_environment = VariablesOf(OwnEnvironment())};
    const std::string name = runtime_ == "pyxis" || (runtime_.empty() && !export_.empty() && !image_.empty())
                                 ? "enroot"
                             : runtime_ == "singularity" ? "apptainer"
                             : runtime_ == "podman"      ? "docker"
                                                         : runtime_;
    const auto runtime = EnumNamed<compat::Runtime>(name.empty() ? "none" : name);
    if (!runtime) return Error{Format("--runtime takes enroot, docker or apptainer, not '{}'", runtime_)};
    if (!runtime_.empty() && image_.empty()) return Error{"--runtime needs --image"};
    launch.runtime = *runtime;
    if (launch.runtime == compat::Runtime::kDocker) launch.gpu_request = compat::GpuRequest::kOption;
    if (launch.runtime == compat::Runtime::kApptainer) launch.gpu_request = compat::GpuRequest::kAllLibraries;
    for (const std::string& variable : variables_) {
      const size_t size = VariableNameSize(variable);
      if (size == 0 || !variable.substr(size).starts_with('='))
        return Error{Format("--env takes NAME=VALUE, not '{}'", variable)};
      launch.job_environment[variable.substr(0, size)] = variable.substr(size + 1);
      if (!image_.empty()) launch.container_environment[variable.substr(0, size)] = variable.substr(size + 1);
    }
    if (!export_.empty()) compat::ApplyExport(export_, "srun ", " ...", launch);
    return launch;
  }

  [[nodiscard]] Status CheckArguments(const std::vector<std::string>& command) const {
    if (paths_.size() > 1)
      return Error{Format("compat takes one PATH, and got '{}' too (put -- before a command)", paths_[1])};
    if (!command.empty() && (!paths_.empty() || !image_.empty() || !export_.empty()))
      return Error{"a command after -- names its own program, image and --export"};
    if (command.empty() && paths_.empty() && image_.empty())
      return Error{"compat needs a PATH, --image, or a command after --"};
    return Ok();
  }

  Result<Prediction> Predict(const std::vector<std::string>& command, compat::PredictOptions options) {
    const Result<Launch> base = LaunchFromOptions();
    if (!base) return base.error();
    const Result<std::string> script =
        command.empty() && image_.empty() ? ReadIfScript(paths_[0]) : std::string();
    if (!script) return script.error();
    const std::string& text = *script;
    options.program_is_named = command.empty() && !compat::IsJobScript(text);
    Progress progress;
    options.progress = [&](std::string_view what) {
      progress.Show([&] { return Format("Reading {}", BaseName(what)); });
    };
    compat::LaunchFiles files(options.target.machine.value_or(binary::OwnMachine()), options.program_is_named,
                              options.progress);
    // A Python package's own command stands for the interpreter that it names.
    const bool is_entry_point = text.starts_with("#!") && options.program_is_named &&
                                Contains(text.substr(0, text.find('\n')), "python");
    const Result<std::vector<Launch>> launches =
        !command.empty()           ? compat::ParseCommand(command, *base, files)
        : is_entry_point           ? compat::ParseCommand({CanonicalPath(paths_[0])}, *base, files)
        : options.program_is_named ? std::vector{*base}
                                   : compat::ParseJobScript(text, *base, files);
    if (!launches) return command.empty() ? launches.error().Within(paths_[0]) : launches.error();
    if (launches->empty())
      return Error{"the script starts nothing that can be judged: name the program or environment itself"};
    return compat::Predict(*launches, files, options);
  }

  Status AddGpus(compat::Target& target) const {
    if (!sms_.empty() || !gpu_names_.empty()) target.gpus = {}, target.unknown_gpus = {};
    for (const std::string& text : sms_) {
      const auto sm = compat::ParseSm(text);
      if (!sm) return Error{Format("--sm takes a compute capability such as 90 or 8.6, not '{}'", text)};
      target.gpus.push_back({*sm});
    }
    for (const std::string& name : gpu_names_) {
      const auto gpu = compat::GpuNamed(name);
      if (!gpu)
        return Error{
            Format("the GPU '{}' is not known, and may be newer than this gpuvet: give its compute "
                   "capability with --sm",
                   name)};
      std::erase(target.gpus, compat::TargetGpu{gpu->sm});
      target.gpus.push_back(*gpu);
    }
    return Ok();
  }

  Status Aim(const CommonOptions& common, compat::PredictOptions& options) const {
    compat::Target& target = options.target;
    const bool described = !driver_.empty() || !sms_.empty() || !gpu_names_.empty();
    if (here_ && !common.from.empty()) return Error{"--here and --from name different targets"};
    if (!common.from.empty() || here_ || !described) {
      const Result<Snapshot> node = ReadNodeOnce(common, {}, {}, {.for_checks = true, .inventory = true});
      if (!node) return node.error();
      target = compat::TargetOf(*node);
      options.runs_here = common.from.empty() && (here_ || target.known());
      if (common.from.empty() && !options.runs_here) target = {};
      if (options.runs_here && !target.libcuda) target.lacks_libcuda = true;
      target.origin = common.from.empty() ? "this node" : common.from;
    }
    if (described) target.origin = target.origin.empty() ? "the options" : target.origin + " and the options";
    if (!driver_.empty()) {
      if (const Status set = target.SetDriver(driver_); !set) return set.error().Within("--driver");
      if (!here_) target.libcuda.reset();
    }
    if (Status added = AddGpus(target); !added) return added;
    if (!cpu_.empty()) target.machine = binary::MachineNamed(cpu_);
    if (!cpu_.empty() && !target.machine)
      return Error{Format("--cpu takes x86_64, aarch64 or ppc64le, not '{}'", cpu_)};
    return Ok();
  }

  std::vector<std::string> paths_;
  std::string driver_;
  std::vector<std::string> sms_;
  std::vector<std::string> gpu_names_;
  std::string cpu_;
  bool here_ = false;
  std::string image_;
  std::string runtime_;
  std::string export_;
  std::vector<std::string> variables_;
  bool strict_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeCompatCommand() { return std::make_unique<CompatCommand>(); }

}  // namespace gpuvet
