#include <CLI/CLI.hpp>

#include "base/folders.h"
#include "base/format.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"

namespace gpuvet {
namespace {

constexpr double kLongestSeconds = 86'400;

// Stores the text of an option's value, or says what is wrong with it.
struct Store {
  const std::string& text;
  bool may_be_empty = false;

  std::string operator()(bool* flag) const {
    const std::optional<bool> value = ParseBool(text);
    *flag = value.value_or(false);
    return value ? "" : Format("takes true or false, not '{}'", text);
  }
  std::string operator()(std::string* value) const {
    *value = text;
    return text.empty() && !may_be_empty ? "must not be empty" : "";
  }
  std::string operator()(std::vector<std::string>* values) const {
    const size_t before = values->size();
    for (const std::string_view part : Split(text, ',')) {
      if (!Trim(part).empty()) values->emplace_back(Trim(part));
    }
    return values->size() == before ? "must not be empty" : "";
  }
  std::string operator()(const Option::Paths& paths) const {
    paths.values->push_back(text);
    return text.empty() ? "must not be empty" : "";
  }
  std::string operator()(const Option::Whole& whole) const {
    *whole.value = ParseInt(text);
    const bool fits = *whole.value >= whole.lowest && *whole.value <= whole.highest;
    return fits ? ""
                : Format("takes a whole number from {} to {}, not '{}'", whole.lowest, whole.highest, text);
  }
  std::string operator()(const Option::Seconds& seconds) const {
    *seconds.value = ParseDouble(text.ends_with('s') ? text.substr(0, text.size() - 1) : text).value_or(-1);
    const bool fits = *seconds.value >= seconds.shortest && *seconds.value <= kLongestSeconds;
    return fits ? ""
                : Format("takes seconds from {} to {}, not '{}'", seconds.shortest, kLongestSeconds, text);
  }
};

void Declare(CLI::App& app, const Option& option, const std::string& group) {
  CLI::Option* declared = nullptr;
  if (bool* const* flag = std::get_if<bool*>(&option.target)) {
    declared = app.add_flag(option.names, **flag, option.help);
  } else {
    const auto store_each = [option](const CLI::results_t& texts) {
      for (const std::string& text : texts) {
        const std::string problem = std::visit(Store{text, !option.variable.empty()}, option.target);
        if (!problem.empty())
          throw CLI::ValidationError(Format("{} {}", Split(option.names, ',').back(), problem));
      }
      return true;
    };
    declared =
        app.add_option(option.names, store_each, option.help)->type_name(option.value_name)->take_all();
    if (!option.names.starts_with('-')) declared->expected(0, -1)->allow_extra_args();
  }
  declared->group(option.hidden ? "" : group);
}

void Declare(CLI::App& app, Command& command, CommonOptions& common) {
  const Command::Help help = command.help();
  CLI::App& parser = *app.add_subcommand(help.name, help.summary);
  parser.group("Commands")->footer(Format("Examples:\n{}", help.examples));
  for (const Option& option : command.Options()) Declare(parser, option, "Options");
  for (const Option& option : OptionsOf(common))
    Declare(parser, option, help.runs_a_command() ? "" : "Common options");
  for (Command* part : command.Parts()) Declare(parser, *part, common);
}

Status ApplyEnvironment(const std::vector<Option>& options, const CLI::App& parser) {
  for (const Option& option : options) {
    const std::string text = option.variable.empty() ? "" : EnvironmentOr(option.variable.c_str(), "");
    if (text.empty() || parser.count(std::string(Split(option.names, ',').back())) > 0) continue;
    const std::string problem = std::visit(Store{text}, option.target);
    if (!problem.empty()) return Error{Format("{} {}", option.variable, problem)};
  }
  return Ok();
}

// Go programs, and so the scripts that start dcgm-exporter, also take "-address X", "-c=1000" and "--name=".
std::vector<std::string> FromGoSpelling(const std::vector<std::string>& arguments,
                                        const std::vector<Option>& options) {
  std::vector<std::string> respelled;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    respelled.push_back(argument);
    for (const Option& option : options) {
      const auto names = Split(option.names, ',');
      if (!name.starts_with('-') ||
          (std::ranges::count(names, name) == 0 && std::ranges::count(names, "-" + name) == 0))
        continue;
      const bool empty_value = equals == argument.size() - 1;
      respelled.back() = std::string(names.back()) +
                         (equals == std::string::npos || empty_value ? "" : argument.substr(equals));
      if (empty_value) respelled.emplace_back();
    }
  }
  return respelled;
}

// Puts "--" before the first word after the command's name that is neither an option nor an option's value.
void MarkStartOfCommand(Command& command, std::vector<Option> options, std::vector<std::string>& arguments) {
  std::ranges::move(command.Options(), std::back_inserter(options));
  bool is_named = false;
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    const std::string& word = arguments[i];
    if (!word.starts_with('-')) {
      if (is_named) return void(arguments.insert(arguments.begin() + static_cast<ptrdiff_t>(i), "--"));
      if (is_named = word == command.help().name; !is_named) return;
      continue;
    }
    const auto takes_value = [&](const std::string& name) {
      return std::ranges::any_of(options, [&](const Option& option) {
        return std::ranges::count(Split(option.names, ','), name) > 0 &&
               !std::holds_alternative<bool*>(option.target);
      });
    };
    // In "-fo FILE" the last letter takes it, and in "-oFILE" none does.
    size_t letter = 1;
    while (letter < word.size() && !takes_value({'-', word[letter]})) ++letter;
    if (word.starts_with("--") ? takes_value(word) : letter == word.size() - 1) ++i;
  }
}

// For arguments that nothing took.
std::string DescribeLeftover(const CLI::App& app, const std::string& argument) {
  std::vector<std::string> known;
  if (!app.get_subcommands({}).empty() && !argument.starts_with('-')) {
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
    return Format("there is no command '{}{}'{}", app.get_parent() == nullptr ? "" : app.get_name() + " ",
                  argument, Suggest(argument, known));
  }
  if (!argument.starts_with('-')) return Format("{} does not take '{}'", app.get_name(), argument);
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  return Format("{} has no option {}{}", app.get_name(), argument,
                Suggest(argument.substr(0, argument.find('=')), known));
}

int RunParsed(Command& command, const CLI::App& parser, CommonOptions& common) {
  const Command::AfterDashes after_dashes = command.help().after_dashes;
  if (!parser.remaining().empty()) {
    const bool needs_dashes =
        after_dashes == Command::AfterDashes::kRun || after_dashes == Command::AfterDashes::kRead;
    return Fail(kExitUsage, {DescribeLeftover(parser, parser.remaining().front()) +
                             (needs_dashes ? " (put -- before a command)" : "")});
  }
  if (!common.command.empty() && after_dashes == Command::AfterDashes::kNothing)
    return Fail(kExitUsage, {parser.get_name() + " takes nothing after --"});
  if (const Status applied = ApplyEnvironment(command.Options(), parser); !applied)
    return Fail(kExitUsage, applied.error());
  common.timeout_given = common.timeout_given || parser.count("--timeout") > 0;
  for (Command* part : command.Parts()) {
    if (const CLI::App& own = *parser.get_subcommand(part->help().name); own.parsed())
      return RunParsed(*part, own, common);
  }
  return command.Run(common);
}

}  // namespace

int RunCommandLine(std::vector<std::string> arguments) {
  if (!arguments.empty() && (arguments[0] == "help" || arguments[0] == "version")) {
    arguments.push_back("--" + arguments[0]);
    arguments.erase(arguments.begin());
  }
  const std::vector<std::unique_ptr<Command>> commands = AllCommands();
  CommonOptions common;
  for (const auto& command : commands) {
    if (command->help().after_dashes == Command::AfterDashes::kRunFromFirstWord)
      MarkStartOfCommand(*command, OptionsOf(common), arguments);
  }
  if (const auto dashes = std::find(arguments.begin(), arguments.end(), "--"); dashes != arguments.end()) {
    common.command.assign(dashes + 1, arguments.end());
    arguments.erase(dashes, arguments.end());
  }

  CLI::App app(kDescription, "gpuvet");
  app.set_version_flag("-v,--version", "gpuvet " GPUVET_VERSION);
  app.require_subcommand(0, 1)->allow_extras()->footer(
      "gpuvet COMMAND --help gives a command's options and examples.");
  app.get_formatter()->column_width(28);
  for (const Option& option : OptionsOf(common)) Declare(app, option, "Common options");
  for (const auto& command : commands) Declare(app, *command, common);

  if (const size_t place = PlaceOfCommandName(arguments);
      place < arguments.size() && arguments[place] == "serve")
    arguments = FromGoSpelling(arguments, MakeServeCommand()->Options());
  try {
    std::reverse(arguments.begin(), arguments.end());
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return Fail(kExitUsage, {error.what()});
  }
  if (!app.remaining().empty()) return Fail(kExitUsage, {DescribeLeftover(app, app.remaining().front())});
  common.timeout_given = app.count("--timeout") > 0;
  for (const auto& command : commands) {
    if (const CLI::App& parser = *app.get_subcommand(command->help().name); parser.parsed())
      return RunParsed(*command, parser, common);
  }
  std::cerr << app.help();
  return kExitUsage;
}

}  // namespace gpuvet
