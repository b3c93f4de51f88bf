#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "checks/checks.h"
#include "cli/change_log.h"
#include "cli/node_input.h"
#include "cli/output.h"
#include "render/dmon_text.h"
#include "render/json.h"

namespace gpuvet {
namespace {

constexpr int64_t kSamplesPerHeader = 14;

Result<DmonColumn> FindColumn(const std::string& word) {
  const auto id = ParseInt(word);
  if (const auto named = FindDcgmField(word)) return DmonColumn{named, word};
  std::vector<std::string> known = DcgmFieldNames();
  for (const DcgmField& field : DcgmFields()) {
    if (field.id == id || Lower(field.dmon.tag) == Lower(word) || Lower(field.dmon.long_name) == Lower(word))
      return DmonColumn{ClassicName(field), word};
    known.emplace_back(field.dmon.long_name);
  }
  if (id ? !IsDcgmId(*id) : !IsOtherDcgmName(word)) {
    return Error{Format("there is no DCGM field '{}'{} (gpuvet dmon -l lists them)", word,
                        id ? "" : Suggest(word, known))};
  }
  Say(Format("warning: gpuvet does not read DCGM field {}", word));
  return DmonColumn{std::nullopt, word};
}

// dcgmi's -i: "0", "0-3", "gpu:1", "instance:7" or "i:7".
Result<EntitySelector> FindEntities(const std::vector<std::string>& words) {
  EntitySelector selector{.flexible = false, .gpus = words.empty() ? IdSet::All() : IdSet()};
  for (const std::string& word : words) {
    const std::string plain = ReplaceAll(ReplaceAll(Lower(word), "{", ""), "}", "");
    std::string_view ids = plain;
    const bool instance = Consume(ids, "instance:") || Consume(ids, "i:");
    if (!instance && !Consume(ids, "gpu:")) Consume(ids, "g:");
    if (const Status added = (instance ? selector.instances : selector.gpus).Add(ids); !added)
      return added.error().Within("-i");
  }
  return selector;
}

bool Awaits(const Snapshot& snapshot) {
  const bool starting = snapshot.driver.state == DriverState::kNotRead;
  return starting || std::ranges::count(snapshot.gpus, Profiling::kWarmingUp, &Gpu::profiling) > 0;
}

class DmonCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"dmon", "Print a row for each GPU at each interval, as dcgmi dmon does",
            "  gpuvet dmon -e 155,1001,1004\n"
            "  gpuvet dmon -e gpu_temp,DCGM_FI_PROF_SM_ACTIVE -i 0,1 -d 500 -c 10\n"
            "  gpuvet dmon -l"};
  }

  std::vector<Option> Options() override {
    return {{"-e,--field-id", "FIELD,...", "DCGM's field ids, names or short names", &fields_},
            {"-i,--entity-id", "ID,...", "Only these GPUs; i:N is a MIG instance", &entities_},
            {"-d,--delay", "MS", "The time between samples (default 1000)",
             Option::Whole{&delay_ms_, 1, 86'400'000}},
            {"-c,--count", "N", "Stop after this many samples (default 0: never)",
             Option::Whole{&count_, 0, INT32_MAX}},
            {"-l,--list", "", "List the fields", &list_},
            {"--host", "ADDR", "The DCGM host engine to ask for profiling fields", &engine_}};
  }

  int Run(const CommonOptions& common) override {
    if (list_) return Emit(common.json ? DcgmFieldsAsJson() : RenderDmonFieldList());
    if (fields_.empty()) return Fail(kExitUsage, {"dmon needs fields, as in -e 155,1001; -l lists them"});
    for (const std::string& word : fields_) {
      const Result<DmonColumn> column = FindColumn(word);
      if (!column) return Fail(kExitUsage, column.error());
      columns_.push_back(*column);
      if (column->field) wanted_.push_back(*column->field);
    }
    const Result<EntitySelector> selector = FindEntities(entities_);
    if (!selector) return Fail(kExitUsage, selector.error());
    selector_ = *selector;
    json_ = common.json;
    if (common.from.empty()) return Watch(common);
    const Result<Snapshot> snapshot = ReadSavedNode(common);
    if (!snapshot) return Fail(kExitUsage, snapshot.error());
    return Print(*snapshot).value_or(kExitOk);
  }

 private:
  int Watch(const CommonOptions& common) {
    Extras extras{.instances = !selector_.instances.ranges.empty(), .fresh_health = false};
    extras.Want(wanted_);
    extras.xid_events =
        std::ranges::any_of(wanted_, [](const NamedField& field) { return field.Is("last_xid"); });
    Result<CollectOptions> options = PrepareCollection(common, extras);
    if (!options) return Fail(kExitUsage, options.error());
    const Duration interval = FromMs(*delay_ms_);
    options->interval = interval;
    options->dcgm_engine = engine_;
    Collector collector(*options);

    const Time stop_waiting_at = Now() + options->timeout + 2 * interval;
    ChangeLog log;
    int64_t printed_round = 0;
    while (auto snapshot = collector.Next()) {
      // The first row waits for the profiling fields' first interval, so that it is not all N/A.
      if (collector.round() == printed_round ||
          (samples_ == 0 && Awaits(*snapshot) && Now() < stop_waiting_at))
        continue;
      printed_round = collector.round();
      // A GPU that has stalled is not yet called hung, but its old values must not pass as this row's.
      snapshot->WithdrawStale(0s, std::max<Duration>(interval, 1s));
      log.NoteTrouble(*snapshot);
      log.NoteFields(*snapshot, wanted_);
      if (const auto exit_status = Print(*snapshot)) return *exit_status;
      if (samples_ == *count_) return kExitOk;
    }
    Say("dmon was stopped due to receiving a signal");
    return kExitOk;
  }

  // Empty to go on; else the exit status.
  std::optional<int> Print(const Snapshot& snapshot) {
    const std::vector<Entity> entities = selector_.Select(snapshot);
    if (samples_ == 0 && snapshot.driver.state != DriverState::kReleased) {
      if (snapshot.gpus.empty())
        return Fail(kExitUnknown, {"there is no GPU to show: " +
                                   RunChecks(snapshot, {.only = {"gpu.lost"}}).skipped.at(0).reason});
      for (const std::string& word : entities_) {
        if (FindEntities({word})->Select(snapshot).empty())
          return Fail(kExitUsage, {Format("-i: this node has no {}", ParseInt(word) ? "GPU " + word : word)});
      }
    }
    std::string text = !json_ && samples_ % kSamplesPerHeader == 0 ? RenderDmonHeader(columns_) : "";
    ++samples_;
    for (const Entity& entity : entities)
      text += json_ ? JsonRow(snapshot, entity) : RenderDmonRow(columns_, snapshot, entity);
    return EmitPart(text);
  }

  [[nodiscard]] std::string JsonRow(const Snapshot& snapshot, const Entity& entity) const {
    std::vector<std::pair<std::string, Reading>> cells;
    cells.reserve(columns_.size());
    for (const DmonColumn& column : columns_)
      cells.emplace_back(column.field ? column.field->name : column.as_asked,
                         ReadCell(column, snapshot, entity));
    return RowAsJson(EntityName(entity), cells);
  }

  std::vector<std::string> fields_;
  std::vector<std::string> entities_;
  std::optional<int64_t> delay_ms_ = 1000;
  std::optional<int64_t> count_ = 0;
  bool list_ = false;
  std::string engine_;

  std::vector<DmonColumn> columns_;
  std::vector<NamedField> wanted_;
  EntitySelector selector_;
  bool json_ = false;
  int64_t samples_ = 0;
};

}  // namespace

std::unique_ptr<Command> MakeDmonCommand() { return std::make_unique<DmonCommand>(); }

}  // namespace gpuvet
