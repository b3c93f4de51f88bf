#include "checks/checks.h"
#include "cli/node_input.h"
#include "cli/output.h"
#include "model/catalogue.h"
#include "render/json.h"
#include "render/report_text.h"
#include "render/status_text.h"

namespace gpuvet {
namespace {

class CheckCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"check", "Say what is wrong with this node, and what to do",
            "  gpuvet check --gpus 8\n"
            "  gpuvet check --only xid,ecc --json\n"
            "  nvidia-smi -q | gpuvet check --from -"};
  }

  std::vector<Option> Options() override {
    return {{"--only", "ID,...", "Run only these checks, or families such as ecc", &selection_.only},
            {"--skip", "ID,...", "Leave these out", &selection_.skip},
            {"--strict", "", "Exit 1 on a warning too", &strict_},
            {"--list", "", "List the checks", &list_}};
  }

  int Run(const CommonOptions& common) override {
    const Terminal terminal = Terminal::OfStandardOutput();
    if (list_) return Emit(common.json ? CatalogueAsJson() : RenderCatalogue(terminal));
    for (const auto* selectors : {&selection_.only, &selection_.skip}) {
      for (const std::string& selector : *selectors) {
        if (const Status known = CheckSelector(selector); !known) return Fail(kExitUsage, known.error());
      }
    }
    const Result<Snapshot> snapshot = ReadNodeOnce(common);
    if (!snapshot) return Fail(kExitUsage, snapshot.error());
    const Report report = RunChecks(*snapshot, selection_);
    const int written =
        Emit(common.json ? ReportAsJson(report)
                         : RenderHeading(*snapshot, terminal) + RenderReport(report, terminal));
    const Verdict verdict = report.verdict();
    if (verdict == Verdict::kFail || (strict_ && verdict == Verdict::kWarn)) return kExitFindings;
    return verdict == Verdict::kUnknown ? kExitUnknown : written;
  }

 private:
  Selection selection_;
  bool strict_ = false;
  bool list_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeCheckCommand() { return std::make_unique<CheckCommand>(); }

}  // namespace gpuvet
