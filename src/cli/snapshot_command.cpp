#include "cli/node_input.h"
#include "cli/output.h"
#include "model/snapshot_file.h"

namespace gpuvet {
namespace {

class SnapshotCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"snapshot", "Save the node's state as JSON",
            "  gpuvet snapshot -o node1.json\n"
            "  gpuvet check --from node1.json"};
  }

  std::vector<Option> Options() override {
    return {{"-o,--output", "FILE", "Write it there, atomically, and not to standard output", &output_}};
  }

  int Run(const CommonOptions& common) override {
    const Result<Snapshot> snapshot = ReadNodeOnce(
        common, {.processes = true, .details = true, .pcie_throughput = true, .instances = true});
    if (!snapshot) return Fail(kExitUsage, snapshot.error());
    return Emit(WriteSnapshot(*snapshot), output_);
  }

 private:
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> MakeSnapshotCommand() { return std::make_unique<SnapshotCommand>(); }

}  // namespace gpuvet
