#pragma once

#include <string>

#include "model/comparison.h"
#include "model/event.h"
#include "model/explanation.h"
#include "model/finding.h"
#include "model/fleet.h"
#include "model/holders.h"
#include "model/prediction.h"
#include "model/snapshot.h"
#include "model/stress_result.h"

namespace gpuvet {

std::string ReportAsJson(const Report& report);
std::string StressAsJson(const StressResult& result);
// For anyone who can reach the exporter's port: without the text of evidence, which names users' processes.
std::string PublicReportAsJson(const Report& report);
// The report's keys and the snapshot's, in one object.
std::string StatusAsJson(const Snapshot& snapshot, const Report& report, bool on_one_line);
std::string DifferencesAsJson(const NodeDifferences& nodes);
std::string PredictionAsJson(const Prediction& prediction);
std::string ExplanationAsJson(const Explanation& explanation);
// Findings without evidence, as `explain --id` gives them.
std::string DescriptionsAsJson(const std::vector<Finding>& findings);
std::string AcknowledgedAsJson(const std::vector<LoggedFault>& faults, const std::vector<Remedy>& remembered);
std::string HoldersAsJson(const Holders& holders);
std::string HistoryAsJson(const std::vector<Event>& events);
std::string ResetAsJson(std::string_view outcome, const std::vector<GpuId>& gpus,
                        const std::vector<std::string>& steps, const std::vector<std::string>& obstacles,
                        const std::vector<Finding>& remaining, std::string_view error);
std::string FleetAsJson(const FleetReport& fleet);
std::string LogLineAsJson(std::string_view message);
// One row of dmon, on one line. A missing reading is null.
std::string RowAsJson(std::string_view entity, const std::vector<std::pair<std::string, Reading>>& cells);
std::string DcgmFieldsAsJson();
// The catalogue, and the class of each Xid and SXid.
std::string CatalogueAsJson();

}  // namespace gpuvet
