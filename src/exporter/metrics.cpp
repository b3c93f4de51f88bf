#include "exporter/metrics.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "exporter/exposition.h"
#include "model/xid_table.h"

namespace gpuvet {
namespace {

std::string_view Bit(bool set) { return set ? "1" : "0"; }

Labels LabelsOf(const GpuId& gpu, const Snapshot& snapshot, const MetricsOptions& options) {
  const std::string index = gpu.index ? std::to_string(*gpu.index) : "";
  Labels labels;
  labels.Add("gpu", index).Add("UUID", gpu.uuid).Add("pci_bus_id", gpu.pci ? gpu.pci->NvmlForm() : "");
  // As in dcgm-exporter, this is the index and not the minor number.
  labels.Add("device", index.empty() ? "" : "nvidia" + index).Add("modelName", gpu.name);
  labels.AddUnlessEmpty("Hostname", options.hostname.empty() ? snapshot.node.hostname : options.hostname);
  return labels.AddUnlessEmpty("DCGM_FI_DRIVER_VERSION", snapshot.driver.version);
}

void WriteReading(Field field, const Reading& reading, const Labels& labels, Exposition& out) {
  if (!reading.number()) return;
  const std::string value =
      reading.integer() ? std::to_string(*reading.integer()) : Format("{:f}", *reading.number());
  if (field != Field("last_xid")) return out.Sample(labels, value);
  const int64_t xid = *reading.integer();
  out.Sample(
      Labels(labels).Add("err_code", value).Add("err_msg", xid == 0 ? "No Error" : LookUpXid(xid).meaning),
      value);
}

void WriteGpusUp(const Snapshot& snapshot, const Report& report, const MetricsOptions& options,
                 Exposition& out) {
  out.Family("gpuvet_gpu_up", "gauge", "Whether the GPU gives readings.");
  // Nobody knows during a release, and a 0 would raise the alarm for a lost GPU.
  if (snapshot.driver.state == DriverState::kReleased) return;
  for (const Gpu& gpu : snapshot.gpus) {
    if (gpu.state != GpuState::kDenied && gpu.state != GpuState::kVanished)
      out.Sample(LabelsOf(gpu.id, snapshot, options), Bit(gpu.ok()));
  }
  for (const Finding& finding : report.findings) {
    if (finding.id == "gpu.missing" && finding.gpu)
      out.Sample(LabelsOf(*finding.gpu, snapshot, options), "0");
  }
}

void WriteSources(const Snapshot& snapshot, Exposition& out) {
  out.Family("gpuvet_source_up", "gauge", "Whether the source can be read.");
  for (const SourceHealth& source : snapshot.Sources())
    out.Sample(Labels().Add("source", source.name), Bit(source.up));
}

void WriteFindings(const Report& report, Exposition& out) {
  out.Family("gpuvet_finding", "gauge", "A finding that holds now.");
  std::set<std::string> written;
  for (const Finding& finding : report.findings) {
    const GpuId gpu = finding.gpu.value_or(GpuId{.pci = finding.nvswitch});
    Labels labels;
    labels.Add("id", finding.id)
        .Add("severity", NameOf(finding.severity))
        .Add("action", NameOf(finding.action));
    labels.Add("UUID", gpu.uuid).Add("pci_bus_id", gpu.pci ? gpu.pci->NvmlForm() : "");
    if (written.insert(labels.text()).second) out.Sample(labels, "1");
  }
}

}  // namespace

std::string RenderMetrics(const Snapshot& snapshot, const Report& report, const MetricsOptions& options) {
  std::vector<std::pair<const Gpu*, Labels>> gpus;
  for (const Gpu& gpu : snapshot.gpus) {
    if (gpu.ok()) gpus.emplace_back(&gpu, LabelsOf(gpu.id, snapshot, options));
  }
  Exposition out;
  for (const Counter& counter : options.counters) {
    out.Family(counter.name, counter.type, counter.help);
    for (const auto& [gpu, labels] : gpus) WriteReading(counter.field, (*gpu)[counter.field], labels, out);
  }
  WriteGpusUp(snapshot, report, options, out);
  WriteSources(snapshot, out);
  WriteFindings(report, out);
  out.Family("gpuvet_released", "gauge", "Whether gpuvet has let go of the driver for a release.");
  out.Sample({}, Bit(snapshot.driver.state == DriverState::kReleased));
  return out.Take();
}

}  // namespace gpuvet
