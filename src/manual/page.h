#pragma once

#include <map>
#include <string>
#include <vector>

// The references that are made from the commands' own help.
namespace gpuvet::manual {

struct Entry {
  std::vector<std::string> names;  // none for a positional argument
  std::string value_name;
  std::string help;

  // "-o, --output FILE"
  [[nodiscard]] std::string Spelling() const;
};

struct Page {
  std::string path;  // "gpuvet stress load"
  std::string summary;
  std::string usage;  // what follows the path
  std::vector<Entry> own;
  std::vector<Entry> common;
  std::vector<std::string> examples;
  std::string remarks;
  std::vector<Page> parts;

  [[nodiscard]] std::string word() const { return path.substr(path.rfind(' ') + 1); }
  // Those of its own and the common ones, without positional arguments.
  [[nodiscard]] std::vector<Entry> Flags() const;
};

Page PageOfProgram();
// The page and all under it.
std::vector<const Page*> Flatten(const Page& page);

// By their files' names.
std::map<std::string, std::string> ManPages(const Page& program);
std::string Markdown(const Page& program);
std::string BashCompletion(const Page& program);
std::string ZshCompletion(const Page& program);
std::string FishCompletion(const Page& program);

}  // namespace gpuvet::manual
