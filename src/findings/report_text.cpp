#include "findings/report_text.h"

#include <algorithm>
#include <span>

#include "base/clock.h"
#include "base/format.h"
#include "base/text.h"
#include "findings/catalogue.h"

namespace gpuvet {
namespace {

using Group = std::span<const Finding>;

// A command may differ in the GPU that it names.
bool HasSameFix(const Finding& one, const Finding& other) {
  return one.cause == other.cause && one.action == other.action && one.confidence == other.confidence &&
         std::ranges::equal(one.fix, other.fix, [](const std::string& step, const std::string& others) {
           return step == others || (step.starts_with("$ ") && others.starts_with("$ "));
         });
}

// Neighbours that say the same of different GPUs are shown once.
std::vector<Group> GroupsOf(Group findings, bool same_fix_only) {
  std::vector<Group> groups;
  while (!findings.empty()) {
    const Finding& first = findings.front();
    const auto other = std::ranges::find_if(findings.subspan(1), [&](const Finding& next) {
      return !first.gpu || !next.gpu || next.id != first.id || next.title != first.title ||
             next.severity != first.severity || (same_fix_only && !HasSameFix(first, next));
    });
    groups.emplace_back(findings.begin(), other);
    findings = {other, findings.end()};
  }
  return groups;
}

std::string NameGpus(const std::vector<GpuId>& gpus) {
  if (gpus.size() == 1) return gpus[0].Label();
  std::vector<std::string> names;
  names.reserve(gpus.size());
  for (const GpuId& gpu : gpus) names.push_back(ShortName(gpu));
  return "GPUs " + Join(names, ", ");
}

std::string SkippedChecks(const Report& report, const Terminal& terminal) {
  struct Cause {
    std::string reason;
    std::vector<std::string> ids;
    std::vector<GpuId> gpus;
  };
  std::vector<Cause> causes;
  for (const Skipped& skipped : report.skipped) {
    auto cause = std::ranges::find(causes, skipped.reason, &Cause::reason);
    if (cause == causes.end()) cause = causes.insert(cause, {skipped.reason});
    if (std::ranges::count(cause->ids, skipped.id) == 0) cause->ids.push_back(skipped.id);
    if (skipped.gpu && std::ranges::count(cause->gpus, *skipped.gpu) == 0)
      cause->gpus.push_back(*skipped.gpu);
  }
  std::string text;
  for (const Cause& cause : causes) {
    const std::string what =
        cause.ids.size() > 12 ? Count(std::ssize(cause.ids), "check") : Join(cause.ids, ", ");
    const std::string where = cause.gpus.empty() ? "" : " on " + NameGpus(cause.gpus);
    std::string lines = terminal.Paragraph(kFindingIndent, Format("{}{}: {}", what, where, cause.reason));
    text += lines.replace(0, 4, terminal.Paint(Ink::kDim, "SKIP"));
  }
  return text;
}

std::string AcknowledgedFaults(const Report& report, const Terminal& terminal) {
  std::string text;
  for (const LoggedFault& fault : report.acknowledged) {
    const Acknowledgement& ack = *fault.acknowledged;
    std::string lines = terminal.Paragraph(
        kFindingIndent, Format("{} on {}: by {} at {}{}{}", fault.id, fault.pci.KernelForm(), ack.by,
                               FormatUtc(ack.at_unix_ms), ack.note.empty() ? "" : ": ", ack.note));
    text += lines.replace(0, 3, terminal.Paint(Ink::kDim, "ACK"));
  }
  return text;
}

std::string Summary(const Report& report, const Terminal& terminal, std::string_view why_stopped = {}) {
  std::string_view why_unknown = why_stopped.empty() ? "no GPU could be read" : "some checks did not finish";
  if (report.passed.empty()) why_unknown = "nothing could be checked";
  return LastLine(
      report.verdict(), why_unknown, report.findings,
      Format("{} passed, {} skipped{}{}", Count(std::ssize(report.passed), "check"), report.skipped.size(),
             why_stopped.empty() ? "" : "; it stopped since ", why_stopped),
      terminal);
}

}  // namespace

Ink InkOf(Severity severity) {
  constexpr std::array kInks = {Ink::kCyan, Ink::kYellow, Ink::kRed};
  return kInks.at(static_cast<size_t>(severity));
}

Ink InkOf(Verdict verdict) {
  constexpr std::array kInks = {Ink::kGreen, Ink::kYellow, Ink::kRed, Ink::kYellow};
  return kInks.at(static_cast<size_t>(verdict));
}

std::string ShortName(const GpuId& gpu) {
  if (gpu.index) return std::to_string(*gpu.index);
  return gpu.pci ? gpu.pci->KernelForm() : gpu.uuid;
}

std::string Headline(Group group, const Terminal& terminal) {
  const Finding& first = group.front();
  std::vector<GpuId> gpus;
  for (const Finding& finding : group) {
    if (finding.gpu) gpus.push_back(*finding.gpu);
  }
  std::string subject = first.nvswitch ? "NVSwitch " + first.nvswitch->KernelForm() + ": " : "";
  if (!gpus.empty()) subject = NameGpus(gpus) + ": ";
  const std::string repeats = group.size() == 1 && first.count > 1 ? Format(" ({} times)", *first.count) : "";
  return Format(
      "{}  {}  {}\n",
      terminal.Paint(InkOf(first.severity), kSeverityLabels.at(static_cast<size_t>(first.severity))),
      terminal.Paint(Ink::kBold, subject + first.title + repeats),
      terminal.Paint(Ink::kDim, "[" + first.id + "]"));
}

std::string EvidenceLine(const Evidence& evidence, bool numbered, const Terminal& terminal) {
  const std::string line = numbered && evidence.line ? Format("{}:", *evidence.line) : "";
  return Format("{}{} {}\n", std::string(kFindingIndent, ' '),
                terminal.Paint(Ink::kDim, "| " + evidence.source + ":" + line),
                terminal.Paint(Ink::kPlain, evidence.text));
}

std::string Details(Group group, const Terminal& terminal, bool from_log) {
  const Finding& first = group.front();
  const std::string indent(kFindingIndent, ' ');
  std::string text = terminal.Paragraph(kFindingIndent, first.cause);
  std::vector<Evidence> shown;
  for (const Finding& finding : group) {
    for (Evidence evidence : finding.evidence) {
      const auto has_it = [&](const Finding& one) { return std::ranges::count(one.evidence, evidence) > 0; };
      if (!std::ranges::all_of(group, has_it))
        evidence.source = Format("GPU {}, {}", ShortName(finding.gpu.value_or(GpuId())), evidence.source);
      if (std::ranges::count(shown, evidence) > 0) continue;
      shown.push_back(evidence);
      text += EvidenceLine(evidence, from_log, terminal);
    }
  }
  std::vector<std::string> jobs;
  for (const Finding& finding : group) {
    for (const Job& job : finding.jobs.value_or(std::vector<Job>())) {
      if (std::ranges::count(jobs, job.Label()) == 0) jobs.push_back(job.Label());
    }
  }
  if (!jobs.empty()) text += terminal.Paragraph(kFindingIndent, "In use by " + Join(jobs, ", ") + ".");
  const std::string doubt = first.confidence == Confidence::kCertain && !from_log
                                ? ""
                                : Format(" (diagnosis: {})", NameOf(first.confidence));
  text += indent + terminal.Paint(Ink::kBold, Format("Action: {}", NameOf(first.action))) + doubt + "\n";
  std::vector<std::string> steps;
  for (size_t i = 0; i < first.fix.size(); ++i) {
    for (const Finding& finding : group) {
      if (&finding == &first || finding.fix[i] != steps.back()) steps.push_back(finding.fix[i]);
    }
  }
  for (const std::string& step : steps) {
    // A command stays on one line, to be copied.
    text += step.starts_with("$ ") ? indent + "  " + terminal.Paint(Ink::kGreen, step) + "\n"
                                   : terminal.Paragraph(kFindingIndent + 2, step);
  }
  return text;
}

std::string LastLine(Verdict verdict, std::string_view why_unknown, Group findings, const std::string& extent,
                     const Terminal& terminal) {
  std::vector<std::string> parts;
  if (verdict == Verdict::kUnknown) parts.emplace_back(why_unknown);
  for (const auto& [severity, noun] :
       {std::pair{Severity::kFail, "failure"}, {Severity::kWarn, "warning"}, {Severity::kInfo, "note"}}) {
    if (const auto count = std::ranges::count(findings, severity, &Finding::severity))
      parts.push_back(Count(count, noun));
  }
  parts.push_back(extent);
  return Format("{}: {}\n", terminal.Paint(InkOf(verdict), kVerdictLabels.at(static_cast<size_t>(verdict))),
                Join(parts, ", "));
}

std::string RenderFindings(const std::vector<Finding>& findings, const Terminal& terminal) {
  std::string text;
  for (const Group group : GroupsOf(findings, true))
    text += Headline(group, terminal) + Details(group, terminal) + "\n";
  return text;
}

std::string RenderReport(const Report& report, const Terminal& terminal, std::string_view why_stopped) {
  return RenderFindings(report.findings, terminal) + RenderOutcome(report, terminal, why_stopped);
}

std::string RenderOutcome(const Report& report, const Terminal& terminal, std::string_view why_stopped) {
  const std::string rest = AcknowledgedFaults(report, terminal) + SkippedChecks(report, terminal);
  return rest + (rest.empty() ? "" : "\n") + Summary(report, terminal, why_stopped);
}

std::string RenderReportBriefly(const Report& report, const Terminal& terminal) {
  std::string text;
  for (const Group group : GroupsOf(report.findings, false)) text += Headline(group, terminal);
  if (report.verdict() == Verdict::kUnknown) text += SkippedChecks(report, terminal);
  text += Summary(report, terminal);
  if (!report.findings.empty())
    text += terminal.Paint(Ink::kDim, "gpuvet check gives the evidence and the fixes.") + "\n";
  return text;
}

std::string RenderFindingList(const std::vector<Finding>& findings, const Terminal& terminal) {
  Table table({"ID", "AT WORST", "ACTION", "FINDING"});
  for (const Finding& one : findings)
    table.Add({{one.id}, {NameOf(one.severity), InkOf(one.severity)}, NameOf(one.action), {one.title}});
  return table.Render(terminal);
}

std::string RenderCatalogue(const Terminal& terminal) {
  std::vector<Finding> findings;
  for (const CatalogueEntry& entry : CheckEntries()) findings.push_back(MakeFinding(entry, std::nullopt));
  return RenderFindingList(findings, terminal);
}

}  // namespace gpuvet
