#include "cli/command.h"

#include <algorithm>

#include "features/fleet/host_caller.h"

namespace gpuvet {

std::vector<Option> OptionsOf(HostOptions& hosts) {
  return {
      {"--via", "ssh|srun", "Reach the nodes only by ssh, or only by srun, which may have to queue a job",
       &hosts.via},
      {"--launcher", "COMMAND",
       "Reach a node with this command; the node's name replaces {host}, or is added at the end",
       &hosts.launcher},
      {"--remote", "COMMAND",
       "How to start gpuvet on the nodes (default: from PATH, or from the same path as here)", &hosts.remote},
      {"--parallel", "N", "How many nodes to ask at once (default 64)",
       Option::Whole{&hosts.parallel, 1, 1024}}};
}

size_t PlaceOfCommandName(const std::vector<std::string>& arguments) {
  CommonOptions unused;
  const std::vector<Option> options = OptionsOf(unused);
  size_t place = 0;
  while (place < arguments.size() && arguments[place].starts_with('-') && arguments[place] != "--") {
    const auto option = std::ranges::find(options, arguments[place], &Option::names);
    place += option != options.end() && !std::holds_alternative<bool*>(option->target) ? 2 : 1;
  }
  return std::min(place, arguments.size());
}

std::vector<CommandGroup> CommandGroups() {
  return {
      {"For admins: check a node",
       {MakeStatusCommand, MakeCheckCommand, MakeStressCommand, MakeSnapshotCommand, MakeDiffCommand}},
      {"For admins: collect metrics", {MakeServeCommand, MakeDmonCommand}},
      {"For admins: look after a cluster",
       {MakeFleetCommand, MakeHookCommand, MakeHistoryCommand, MakeJobsCommand}},
      {"For admins: fix a GPU", {MakeHoldersCommand, MakeResetCommand, MakeReleaseCommand, MakeAckCommand}},
      {"For people who run jobs: a job fails", {MakeJobCommand, MakeExplainCommand, MakeCompatCommand}},
      {"For people who run jobs: a job is slow", {MakeProfileCommand, MakeReportCommand}},
      {"For people who run jobs: a job hangs", {MakeStacksCommand, MakeGuardCommand}}};
}

std::vector<std::unique_ptr<Command>> AllCommands() {
  std::vector<std::unique_ptr<Command>> commands;
  for (const CommandGroup& group : CommandGroups()) {
    for (const auto make : group.makers) commands.push_back(make());
  }
  return commands;
}

}  // namespace gpuvet
