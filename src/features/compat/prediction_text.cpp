#include "features/compat/prediction_text.h"

#include <set>
#include <span>

#include "base/format.h"
#include "base/text.h"
#include "findings/report_text.h"

namespace gpuvet {
namespace {

constexpr size_t kMostFilesShown = 25;

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::string InWords(const Requirements& needs) {
  std::vector<std::string> parts;
  if (!needs.cuda_runtime.empty()) parts.push_back("CUDA " + needs.cuda_runtime);
  if (!needs.min_driver.empty()) parts.push_back(Format("driver {} or later", needs.min_driver));
  if (!needs.cpu.empty()) parts.push_back(needs.cpu);
  if (!needs.glibc.empty()) parts.push_back("glibc " + needs.glibc);
  return Join(parts, ", ");
}

std::string Files(const std::vector<CudaFile>& files, const Terminal& terminal) {
  if (files.empty()) return {};
  Table table({"FILE", "RUNTIME", "MACHINE CODE FOR SM", "PTX FOR SM"});
  for (const CudaFile& file : std::span(files).first(std::min(files.size(), kMostFilesShown))) {
    table.Add({{std::string(BaseName(file.path))},
               {OrDash(file.needs.cuda_runtime)},
               {OrDash(Join(file.needs.sm, " "))},
               {OrDash(Join(file.needs.ptx, " "))}});
  }
  const std::string more = files.size() > kMostFilesShown
                               ? Format("and {} more, which --json lists\n", files.size() - kMostFilesShown)
                               : "";
  return table.Render(terminal) + more + "\n";
}

}  // namespace

std::string RenderPrediction(const Prediction& prediction, const Terminal& terminal) {
  std::string text = RenderFindings(prediction.report.findings, terminal);
  const auto add = [&](std::string_view label, const std::string& value) {
    if (!value.empty())
      text += Format("{} {}\n", terminal.Paint(Ink::kDim, Format("{:8}", label)),
                     terminal.Paint(Ink::kPlain, value));
  };
  std::set<std::string> shown;
  for (const PredictedLaunch& launch : prediction.launches) {
    if (!shown.insert(Join({launch.program, launch.image, launch.mounted}, "\n")).second) continue;
    add("Program", launch.program);
    add("Image",
        launch.image + (launch.runtime.empty() || launch.image.empty() ? "" : ", under " + launch.runtime));
    add("Mounted", launch.mounted);
  }
  add("Requires", InWords(prediction.needs));
  add("Target", prediction.target.empty() ? "none; give --from, or --driver and --gpu, to check against one"
                                          : prediction.target);
  return text + "\n" + Files(prediction.files, terminal) + RenderOutcome(prediction.report, terminal);
}

}  // namespace gpuvet
