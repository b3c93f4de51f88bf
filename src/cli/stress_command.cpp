#include <algorithm>

#include "base/format.h"
#include "cli/stress_test_command.h"
#include "model/dcgm_fields.h"
#include "stress/gpu_tests.h"

namespace gpuvet {
namespace {

using namespace stress;

// A test of this node's GPUs alone.
class NodeTestCommand : public StressTestCommand {
 protected:
  virtual void RunOn(GpuTests& tests) = 0;

 private:
  Result<bool> Test(Session& session) final {
    const std::string id = Format("stress.{}", help().name);
    const Result<std::vector<Device>> found = session.FindGpus(id);
    if (!found) return found.error();
    if (found->empty() && session.is_stopped()) session.Skip(id, session.result().stopped);
    session.Claim(id, *found);
    GpuTests tests(session);
    RunOn(tests);
    session.Close();
    if (id != "stress.smoke") tests.NoteTemperatures();
    return true;
  }
};

class SmokeCommand : public NodeTestCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"smoke", "Start CUDA, allocate, launch and verify on each GPU, with the time of each step",
            "  gpuvet stress smoke\n"
            "  srun --container-image=IMAGE gpuvet stress smoke"};
  }
  std::vector<Option> Options() override { return WithSharedOptions({}); }

 private:
  void RunOn(GpuTests& tests) override { tests.Smoke(); }
};

class LoadCommand : public NodeTestCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"load", "Run dcgmproftester's loads, and check that their profiling metrics move",
            "  gpuvet stress load -t 1004 -d 60\n"
            "  gpuvet stress load -t fp64,memory -i 0,1\n\n"
            "Fields: 1001 engine, 1002 sm, 1003 occupancy, 1004 tensor, 1005 memory, 1006 fp64, 1007 fp32,\n"
            "1008 fp16, 1009 pcie-tx, 1010 pcie-rx."};
  }

  std::vector<Option> Options() override {
    Option unused{"--target-max-value", "", "The load is always at its most", &unused_};
    unused.hidden = true;
    return WithSharedOptions(
        {{"-t,--fieldId,--field-id", "FIELD,...", "The loads, one after another (default: all)", &names_},
         {"-d,--duration", "SECONDS", "Of each (default 30)", Option::Seconds{&seconds_}},
         {"--no-dcgm-validation", "", "Leave the profiling metrics alone", &skips_metrics_},
         unused},
        "-i,--gpuIds,--gpu-ids");
  }

 private:
  Status Prepare(const CommonOptions& /*common*/, Extras& extras, SessionOptions& /*options*/) override {
    for (const std::string& name : names_.empty() ? std::vector<std::string>{"all"} : names_) {
      const size_t before = kinds_.size();
      const std::optional<NamedField> named = FindDcgmField(name);
      std::vector<std::string> known;
      for (const LoadKind& kind : LoadKinds()) {
        known.emplace_back(kind.name);
        if (Lower(name) == "all" || Lower(name) == kind.name ||
            (named ? named->field->id : ParseInt(name)) == kind.field_id)
          kinds_.push_back(kind);
      }
      if (kinds_.size() == before)
        return Error{Format("-t takes the fields 1001 to 1010, or {}; not '{}'", Join(known, ", "), name)};
    }
    for (const LoadKind& kind : kinds_) {
      if (!skips_metrics_) extras.Want(kind.metric());
    }
    return Ok();
  }

  void RunOn(GpuTests& tests) override {
    for (const LoadKind& kind : kinds_) tests.Load(kind, seconds_, !skips_metrics_);
  }

  std::vector<std::string> names_;
  double seconds_ = 30;
  bool skips_metrics_ = false;
  bool unused_ = false;
  std::vector<LoadKind> kinds_;
};

class MemoryCommand : public NodeTestCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"memory", "Write patterns to all free memory, and read them back",
            "  gpuvet stress memory\n"
            "  gpuvet stress memory -i 3 -d 600"};
  }
  std::vector<Option> Options() override {
    return WithSharedOptions({{"-d,--duration", "SECONDS", "Begin new passes for this long (default 10)",
                               Option::Seconds{&seconds_}}});
  }

 private:
  void RunOn(GpuTests& tests) override { tests.Memory(seconds_); }

  double seconds_ = 10;
};

class BandwidthCommand : public NodeTestCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"bandwidth", "Copy between the host and each GPU, and between all GPUs",
            "  gpuvet stress bandwidth\n"
            "  gpuvet stress bandwidth -i 0,4 --json"};
  }
  std::vector<Option> Options() override { return WithSharedOptions({}); }

 private:
  Status Prepare(const CommonOptions& /*common*/, Extras& extras, SessionOptions& /*options*/) override {
    extras.peers = true;
    return Ok();
  }
  void RunOn(GpuTests& tests) override { tests.Bandwidth(); }
};

class AllCommand : public NodeTestCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"all", "A short acceptance run, which names a GPU that is slower than its siblings",
            "  gpuvet stress all\n"
            "  srun -N16 --exclusive --gpus-per-node=8 -o %N.json gpuvet stress all --json"};
  }
  std::vector<Option> Options() override {
    return WithSharedOptions({{"-d,--duration", "SECONDS", "Of each load, and of the memory test (default 5)",
                               Option::Seconds{&seconds_}}});
  }

 private:
  Status Prepare(const CommonOptions& /*common*/, Extras& extras, SessionOptions& /*options*/) override {
    extras.peers = true;
    return Ok();
  }
  void RunOn(GpuTests& tests) override {
    tests.Smoke();
    for (const LoadKind& kind : LoadKinds()) {
      if (kind.is_in_acceptance) tests.Load(kind, seconds_, false);
    }
    tests.Memory(seconds_);
    tests.Bandwidth();
  }

  double seconds_ = 5;
};

class StressCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"stress", "Load the GPUs, and verify the results",
            "  gpuvet stress smoke\n"
            "  gpuvet stress all\n"
            "  gpuvet stress load -t 1004 -d 60\n"
            "  srun -N4 --gpus-per-node=8 gpuvet stress allreduce -b 1M -e 4G -f 2 -g 8"};
  }
  std::vector<Option> Options() override { return {}; }
  std::vector<Command*> Parts() override {
    return {&smoke_, &load_, &memory_, &bandwidth_, allreduce_.get(), &all_};
  }

  int Run(const CommonOptions& /*common*/) override {
    std::vector<std::string> names;
    for (const Command* part : Parts()) names.emplace_back(part->help().name);
    return Fail(kExitUsage, {"stress needs a test: " + Join(names, ", ")});
  }

 private:
  SmokeCommand smoke_;
  LoadCommand load_;
  MemoryCommand memory_;
  BandwidthCommand bandwidth_;
  std::unique_ptr<Command> allreduce_ = MakeAllReduceCommand();
  AllCommand all_;
};

}  // namespace

std::unique_ptr<Command> MakeStressCommand() { return std::make_unique<StressCommand>(); }

}  // namespace gpuvet
