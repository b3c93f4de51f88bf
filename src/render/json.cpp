#include "render/json.h"

#include "base/text.h"
#include "model/dcgm_fields.h"
#include "model/json_codec.h"
#include "model/logged_findings.h"
#include "model/xid_table.h"
#include "render/stress_text.h"

namespace gpuvet {
namespace {

constexpr int kSchema = 1;
constexpr size_t kMostNamedInAgreement = 16;

Json Encode(const Report& report) {
  return {{"schema", kSchema},
          {"status", NameOf(report.verdict())},
          {"findings", JsonWriter::Encode(report.findings)},
          {"skipped", JsonWriter::Encode(report.skipped)},
          {"passed", report.passed.size()},
          {"acknowledged", JsonWriter::Encode(report.acknowledged)}};
}

Json Encode(const std::vector<Explained>& findings) {
  Json list = Json::array();
  for (const Explained& explained : findings) {
    Json json = JsonWriter::Encode(explained.finding);
    if (explained.ranks > 0) json["ranks"] = explained.ranks;
    if (Json first = JsonWriter::Encode(explained.first); !first.empty()) json["first"] = std::move(first);
    if (!explained.consequences.empty()) json["consequences"] = Encode(explained.consequences);
    list.push_back(std::move(json));
  }
  return list;
}

Json Encode(const NodeDifferences& nodes) {
  const auto names_of = [&](const std::vector<size_t>& places) {
    Json names = Json::array();
    for (const size_t place : places) names.push_back(nodes.names[place]);
    return names;
  };
  Json differences = Json::array();
  for (const Difference& difference : nodes.differences) {
    Json values = Json::array();
    for (const Difference::Value& value : difference.values) {
      // Naming the many that agree, again for each difference, would make the output grow with the square.
      const bool names_them =
          &value != difference.values.data() || value.nodes.size() <= kMostNamedInAgreement;
      Json& entry = values.emplace_back(Json{{"value", value.text}, {"count", value.nodes.size()}});
      if (names_them) entry["nodes"] = names_of(value.nodes);
    }
    differences.push_back(
        {{"key", difference.key}, {"kind", NameOf(difference.weight)}, {"values", std::move(values)}});
  }
  Json groups = Json::array();
  std::vector<size_t> odd;
  for (const NodeGroup& group : nodes.groups) {
    groups.push_back(
        {{"nodes", names_of(group.nodes)}, {"odd", group.odd}, {"differs_in", group.differs_in}});
    if (group.odd) odd.insert(odd.end(), group.nodes.begin(), group.nodes.end());
  }
  return {{"schema", kSchema},         {"differences", std::move(differences)},
          {"odd", names_of(odd)},      {"groups", std::move(groups)},
          {"nodes", nodes.names},      {"files", nodes.files},
          {"compared", nodes.compared}};
}

Json Encode(const std::vector<HostGroup>& groups) {
  Json hosts = Json::array();
  for (const HostGroup& group : groups) {
    for (const std::string& host : group.hosts) hosts.push_back({{"host", host}, {"reason", group.reason}});
  }
  return hosts;
}

template <class Class>
Json EncodeCodes(std::string_view family, std::span<const CodeRange<Class>> ranges) {
  Json rows = Json::array();
  for (const CodeRange<Class>& range : ranges) {
    const auto outcome = [&](const char* variant) {
      const Finding finding =
          MakeLoggedFinding({.id = Format("{}.{}", family, range.first), .variant = variant}, {});
      return Json{{"severity", NameOf(finding.severity)}, {"action", NameOf(finding.action)}};
    };
    rows.push_back({{"first", range.first},
                    {"last", range.last},
                    {"meaning", range.meaning},
                    {"fatal", outcome("fatal")},
                    {"non_fatal", outcome("non-fatal")}});
  }
  return rows;
}

}  // namespace

std::string ReportAsJson(const Report& report) { return DumpJson(Encode(report)); }

std::string StressAsJson(const StressResult& result) {
  Json json = Encode(result.report);
  JsonWriter writer(json);
  writer("stopped", result.stopped);
  writer("measurements", result.measurements);
  writer("nccl_version", result.nccl_version);
  writer("ranks", result.ranks);
  writer("allreduce", result.rows);
  return DumpJson(json);
}

std::string PublicReportAsJson(const Report& report) {
  Report reduced = report;
  reduced.acknowledged.clear();
  for (Finding& finding : reduced.findings) {
    for (Evidence& evidence : finding.evidence) evidence.text.clear();
    finding.jobs.reset();
  }
  Json json = Encode(reduced);
  json.erase("acknowledged");
  return DumpJson(json);
}

std::string StatusAsJson(const Snapshot& snapshot, const Report& report, bool on_one_line) {
  Json json = Encode(report);
  json.update(JsonWriter::Encode(snapshot));
  return DumpJson(json, on_one_line ? -1 : 2);
}

std::string DifferencesAsJson(const NodeDifferences& nodes) { return DumpJson(Encode(nodes)); }

std::string PredictionAsJson(const Prediction& prediction) {
  Json json = Encode(prediction.report);
  json.erase("acknowledged");
  json["requires"] = {{"cuda_runtime", nullptr}, {"sm", nullptr}, {"ptx", nullptr}, {"min_driver", nullptr}};
  json["requires"].update(JsonWriter::Encode(prediction.needs));
  json["target"] = prediction.target.empty() ? Json() : Json(prediction.target);
  json["files"] = JsonWriter::Encode(prediction.files);
  json["launches"] = JsonWriter::Encode(prediction.launches);
  return DumpJson(json);
}

std::string ExplanationAsJson(const Explanation& explanation) {
  return DumpJson({{"schema", kSchema},
                   {"status", NameOf(explanation.verdict)},
                   {"findings", Encode(explanation.findings)},
                   {"skipped", JsonWriter::Encode(explanation.skipped)},
                   {"unrecognised", JsonWriter::Encode(explanation.unrecognised)},
                   {"files", explanation.files},
                   {"lines", explanation.lines}});
}

std::string DescriptionsAsJson(const std::vector<Finding>& findings) {
  return DumpJson({{"schema", kSchema}, {"findings", JsonWriter::Encode(findings)}});
}

std::string AcknowledgedAsJson(const std::vector<LoggedFault>& faults,
                               const std::vector<Remedy>& remembered) {
  return DumpJson({{"schema", kSchema},
                   {"acknowledged", JsonWriter::Encode(faults)},
                   {"remembered", JsonWriter::Encode(remembered)}});
}

std::string HoldersAsJson(const Holders& holders) {
  Json json = {{"schema", kSchema}, {"complete", holders.unseen.empty()}};
  json.update(JsonWriter::Encode(holders));
  return DumpJson(json);
}

std::string HistoryAsJson(const std::vector<Event>& events) {
  return DumpJson({{"schema", kSchema}, {"events", JsonWriter::Encode(events)}});
}

std::string ResetAsJson(std::string_view outcome, const std::vector<GpuId>& gpus,
                        const std::vector<std::string>& steps, const std::vector<std::string>& obstacles,
                        const std::vector<Finding>& remaining, std::string_view error) {
  Json json = {{"schema", kSchema}, {"outcome", outcome},     {"gpus", JsonWriter::Encode(gpus)},
               {"steps", steps},    {"obstacles", obstacles}, {"findings", JsonWriter::Encode(remaining)}};
  if (!error.empty()) json["error"] = error;
  return DumpJson(json);
}

std::string FleetAsJson(const FleetReport& fleet) {
  Json hosts = Json::object();
  for (size_t i = 0; i < fleet.hosts_by_verdict.size(); ++i)
    hosts[std::string(NamesOf(Verdict{}).at(i))] = fleet.hosts_by_verdict.at(i);
  Json skipped = Encode(fleet.unjudged);
  for (Json& entry : skipped) entry["id"] = "gpu";
  for (Json& entry : Encode(fleet.without_log)) skipped.emplace_back(std::move(entry))["id"] = "xid";
  Json differences = Encode(fleet.differences);
  return DumpJson({{"schema", kSchema},
                   {"status", NameOf(fleet.verdict())},
                   {"findings", JsonWriter::Encode(fleet.report.findings)},
                   {"skipped", skipped},
                   {"hosts", hosts},
                   {"unanswered", Encode(fleet.unanswered)},
                   {"odd", differences["odd"]},
                   {"groups", differences["groups"]},
                   {"differences", differences["differences"]}});
}

std::string LogLineAsJson(std::string_view message) {
  return DumpJson({{"time", FormatUtc(UnixTimeMs())}, {"msg", message}}, -1);
}

std::string RowAsJson(std::string_view entity, const std::vector<std::pair<std::string, Reading>>& cells) {
  Json values = Json::object();
  for (const auto& [name, reading] : cells) {
    values[name] = reading.integer()  ? Json(*reading.integer())
                   : reading.number() ? Json(*reading.number())
                   : reading.text()   ? Json(*reading.text())
                                      : Json();
  }
  return DumpJson(
      {{"schema", kSchema}, {"time_unix_ms", UnixTimeMs()}, {"entity", entity}, {"values", values}}, -1);
}

std::string DcgmFieldsAsJson() {
  Json fields = Json::array();
  for (const DcgmField& field : DcgmFields()) {
    Json entry = {{"id", field.id},
                  {"long_name", field.dmon.long_name},
                  {"short_name", field.dmon.tag},
                  {"names", Words(field.names)}};
    if (!field.renamed.name.empty()) entry["rescaled_name"] = field.renamed.name;
    fields.push_back(std::move(entry));
  }
  return DumpJson({{"schema", kSchema}, {"fields", fields}});
}

std::string CatalogueAsJson() {
  Json checks = Json::array();
  for (const CatalogueEntry& entry : Catalogue()) {
    Json check = JsonWriter::Encode(MakeFinding(entry, std::nullopt));
    check.erase("evidence");
    checks.push_back(std::move(check));
  }
  return DumpJson({{"schema", kSchema},
                   {"checks", checks},
                   {"xids", EncodeCodes("xid", KnownXids())},
                   {"sxids", EncodeCodes("sxid", KnownSxids())}});
}

}  // namespace gpuvet
