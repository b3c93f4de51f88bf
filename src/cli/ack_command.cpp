#include "base/encoding.h"
#include "base/format.h"
#include "cli/node_input.h"
#include "cli/output.h"
#include "control/acknowledge.h"
#include "render/json.h"

namespace gpuvet {
namespace {

class AckCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"ack", "Mark logged faults as dealt with; a new occurrence fails again",
            "  gpuvet ack --note 'reseated all cards'\n"
            "  gpuvet ack -i 3 xid.119 --note 'reset'"};
  }

  std::vector<Option> Options() override {
    return {{"finding", "ID", "Only these findings, such as xid.79", &request_.ids},
            {"--finding,--id", "ID,...", "The same, as an option", &request_.ids},
            {"-i,--gpu", "GPU", "Only this GPU: its index, UUID or PCI address", &request_.gpu},
            {"-m,--note", "TEXT", "What was done", &request_.note}};
  }

  int Run(const CommonOptions& common) override {
    if (!common.from.empty())
      return Fail(kExitUsage, {"ack is for this node's own faults, and cannot take --from"});
    const Result<CollectOptions> options = PrepareCollection(common, {});
    if (!options) return Fail(kExitUsage, options.error());
    Collector collector(*options);
    const std::optional<Snapshot> snapshot = collector.Next();
    if (!snapshot) return kExitUnknown;

    const Result<std::vector<LoggedFault>> faults = Acknowledge(*snapshot, request_);
    if (!faults) return Fail(kExitUsage, faults.error());
    if (const Status stored = collector.Store(*faults); !stored)
      return Fail(kExitUnknown, stored.error().Within("nothing was acknowledged"));
    if (!snapshot->kernel_log)
      Say("only remembered faults are covered: " + snapshot->kernel_log.missing().Explain());
    if (common.json) return Emit(AcknowledgedAsJson(*faults));
    std::string text = faults->empty() ? "There is no logged fault to acknowledge.\n" : "";
    for (const LoggedFault& fault : *faults)
      text += Printable(Format("Acknowledged {} on {}", fault.id, fault.pci.KernelForm())) + "\n";
    return Emit(text);
  }

 private:
  AckRequest request_;
};

}  // namespace

std::unique_ptr<Command> MakeAckCommand() { return std::make_unique<AckCommand>(); }

}  // namespace gpuvet
