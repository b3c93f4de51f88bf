#include "features/fleet/node_history.h"

#include <algorithm>
#include <set>

#include "base/folders.h"
#include "base/format.h"
#include "base/messages.h"
#include "base/version.h"
#include "node/read_node.h"
#include "snapshot/json_codec.h"
#include "state/history.h"
#include "state/job_store.h"
#include "state/stored_cards.h"

namespace gpuvet {
namespace {

// The cards' memory is short, and has no faults of the node itself. The drains have both.
void AddFaultsOfDrains(const std::vector<KnownGpu>& cards, NodeHistory& history) {
  std::map<std::pair<std::string, std::string>, int64_t> unmatched;
  for (const PastFault& fault : history.faults) ++unmatched[{fault.uuid, fault.id}];
  for (auto event = history.events.rbegin(); event != history.events.rend(); ++event) {
    const std::vector<std::string_view> words = Words(event->why);
    if (event->kind != Event::kDrain || words.size() < 2 || !Contains(words[1], ".")) continue;
    const std::string id(words[1].substr(0, words[1].find(';')));
    if (unmatched[{event->uuid, id}]-- > 0) continue;
    const KnownGpu* card = event->uuid.empty() ? nullptr : FindCard(cards, {.uuid = event->uuid});
    PastFault fault{event->at_unix_ms, id, event->uuid};
    if (card != nullptr) std::tie(fault.pci, fault.serial) = std::tie(card->id.pci, card->serial);
    history.faults.push_back(std::move(fault));
  }
}

// The node has its own records, so the shared folder, which can hang, is not read.
void AddJobsHit(JobPolicy policy, int64_t since_unix_ms, NodeHistory& history) {
  policy.shared_folder.clear();
  const auto take = [&](const JobRecord& record) {
    if (!record.hardware_failed) return;
    std::set<std::string> cards;
    for (const Finding& fault : record.faults) {
      if (fault.gpu && fault.action != Action::kFixJob && fault.severity == Severity::kFail)
        cards.insert(fault.gpu->uuid);
    }
    if (cards.empty()) cards.emplace();
    for (const std::string& uuid : cards) history.jobs_hit.push_back({record.end_unix_ms, record.job, uuid});
  };
  for (const std::string& problem : ForEachJobRecord(policy, since_unix_ms, take)) Say(problem);
  std::ranges::sort(history.jobs_hit, {}, &JobHit::at_unix_ms);
}

void KeepSince(int64_t since_unix_ms, NodeHistory& history) {
  const auto is_older = [&](const auto& entry) { return entry.at_unix_ms < since_unix_ms; };
  std::erase_if(history.events, is_older);
  std::erase_if(history.faults, is_older);
  std::erase_if(history.jobs_hit, is_older);
}

std::vector<Offender> RankOffenders(const ClusterHistory& history, bool by_card) {
  std::map<std::string, Offender> by_name;
  std::set<std::pair<std::string, std::string>> counted_jobs;
  for (const NodeHistory& node : history.nodes) {
    const auto entry = [&](const std::string& uuid) -> Offender& {
      const Offender fresh{.host = node.host, .uuid = by_card ? uuid : ""};
      return by_name.try_emplace(by_card ? uuid : node.host, fresh).first->second;
    };
    for (const PastFault& fault : node.faults) {
      Offender& offender = entry(fault.uuid);
      ++offender.faults;
      ++offender.faults_by_id[fault.id];
      if (fault.at_unix_ms < offender.last_at_unix_ms) continue;
      offender.last_at_unix_ms = fault.at_unix_ms;
      if (by_card)
        std::tie(offender.host, offender.pci, offender.serial) = std::tie(node.host, fault.pci, fault.serial);
    }
    for (const JobHit& hit : node.jobs_hit) {
      if (counted_jobs.emplace(by_card ? hit.uuid : node.host, hit.job).second) ++entry(hit.uuid).jobs_hit;
    }
  }
  if (by_card) by_name.erase("");
  std::vector<Offender> ranked;
  ranked.reserve(by_name.size());
  for (auto& [name, offender] : by_name) ranked.push_back(std::move(offender));
  std::ranges::sort(ranked, [](const Offender& one, const Offender& other) {
    if (one.faults != other.faults) return one.faults > other.faults;
    if (one.jobs_hit != other.jobs_hit) return one.jobs_hit > other.jobs_hit;
    return one.host == other.host ? one.uuid < other.uuid : NaturallyBefore(one.host, other.host);
  });
  return ranked;
}

}  // namespace

Result<ClusterHistory> HistoryOfThisNode(const NodeOptions& node, int64_t since_unix_ms) {
  Result<std::vector<Event>> events = LoadHistory();
  if (!events) return events.error();
  const std::string host = BeforeFirstDot(ReadAttribute(Root(node.root) / "/proc/sys/kernel/hostname"));
  NodeHistory history{EnvironmentOr("SLURMD_NODENAME", host.c_str()), std::move(*events)};
  const Result<std::vector<KnownGpu>> stored = LoadStoredCards();
  if (!stored) Say("faults that caused no drain are left out: " + stored.error().message);
  const std::vector<KnownGpu> cards = stored.value_or({});
  for (const KnownGpu& card : cards) {
    const auto add = [&](const auto& fault) {
      history.faults.push_back({fault.at_unix_ms, fault.id, card.id.uuid, card.id.pci, card.serial});
    };
    std::ranges::for_each(card.episodes, add);
    for (const Repair& repair : card.repairs) {
      if (repair.episodes == 0) add(repair);
    }
  }
  AddFaultsOfDrains(cards, history);
  KeepSince(since_unix_ms, history);
  AddJobsHit(LoadSettings(node).value_or({}).jobs, since_unix_ms, history);
  return ClusterHistory{{std::move(history)}};
}

Result<ClusterHistory> AskNodesForHistory(HostCaller& caller, int64_t since_unix_ms) {
  ClusterHistory cluster;
  const auto take = [&](const std::string& host, const std::string& json) -> Status {
    const Result<Json> parsed = ParseJson(json);
    NodeHistory history{host};
    Status read = parsed ? JsonReader::Read(*parsed, history) : parsed.error();
    if (read && !parsed->contains("events")) read = Error{"it lists no events"};
    if (!read) return read.error().Within("its answer was not understood");
    if (!parsed->contains("faults")) AddFaultsOfDrains({}, history);
    KeepSince(since_unix_ms, history);
    cluster.nodes.push_back(std::move(history));
    return Ok();
  };
  const auto miss = [&](const std::string& host, const std::string& reason) {
    AddToGroups(cluster.unanswered, host, reason);
  };
  // Every release has `history --json`, so the span is applied here.
  RETURN_IF_ERROR(caller.Run({{"history", "--json"}, take, miss}));
  return cluster;
}

std::vector<Offender> RankNodes(const ClusterHistory& history) { return RankOffenders(history, false); }
std::vector<Offender> RankCards(const ClusterHistory& history) { return RankOffenders(history, true); }

}  // namespace gpuvet
