#include "render/json.h"

#include "base/text.h"
#include "model/dcgm_fields.h"
#include "model/json_codec.h"
#include "model/logged_findings.h"
#include "model/xid_table.h"

namespace gpuvet {
namespace {

constexpr int kSchema = 1;

Json Encode(const Report& report) {
  return {{"schema", kSchema},
          {"status", NameOf(report.verdict())},
          {"findings", JsonWriter::Encode(report.findings)},
          {"skipped", JsonWriter::Encode(report.skipped)},
          {"passed", report.passed.size()},
          {"acknowledged", JsonWriter::Encode(report.acknowledged)}};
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

std::string PublicReportAsJson(const Report& report) {
  Report reduced = report;
  reduced.acknowledged.clear();
  for (Finding& finding : reduced.findings) {
    for (Evidence& evidence : finding.evidence) evidence.text.clear();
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

std::string AcknowledgedAsJson(const std::vector<LoggedFault>& faults) {
  return DumpJson({{"schema", kSchema}, {"acknowledged", JsonWriter::Encode(faults)}});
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
