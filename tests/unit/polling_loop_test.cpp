#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "features/hangs/polled_source.h"

namespace gpuvet::profile {
namespace {

// The thread's frames are at the lines with "HERE", of which the first is the innermost.
PollingLoop PollingLoopIn(const std::string& source) {
  const std::string path = testing::TempDir() + "job-" + std::to_string(getpid()) + ".py";
  std::ofstream(path) << source;
  ThreadStack thread;
  for (size_t at = 0; (at = source.find("HERE", at + 1)) != std::string::npos;) {
    const std::string before = source.substr(0, at);
    thread.frames.push_back({"function", "", path, 1 + std::ranges::count(before, '\n'), true});
  }
  const PollingLoop loop = ReadPollingLoop(getpid(), thread);
  unlink(path.c_str());
  return loop;
}

TEST(PollingLoop, AQuestionIsFoundWhereverTheFileHasIt) {
  for (const char* source : {
           "while not work.is_completed():\n    sleep(1)  # HERE\n",
           "while True:\n    sleep(1)  # HERE\n    tries += 1\n    if event.query():\n        break\n",
           "def done(work):\n    return work.is_completed()\nwhile not done(work):\n    sleep(1)  # HERE\n",
           "def pause():\n    sleep(1)  # HERE\nwhile not work.is_completed():\n    pause()  # HERE\n",
           "do {\n  usleep(9);  // HERE\n} while (cudaEventQuery(event));\n",
           "int came(int n);\nwhile (!came(1)) usleep(9);  // HERE\nint came(int n)\n{\n  MPI_Test(r);\n}\n",
       })
    EXPECT_EQ(PollingLoopIn(source), PollingLoop::kAsks) << source;
}

TEST(PollingLoop, WhatCannotBeFollowedIsUnknown) {
  EXPECT_EQ(PollingLoopIn("while not helpers.done(work):\n    sleep(1)  # HERE\n"), PollingLoop::kUnknown);
  EXPECT_EQ(PollingLoopIn("while (!flag) {\n  look(&flag);\n  usleep(9);  // HERE\n}\n"),
            PollingLoop::kUnknown);
  EXPECT_EQ(ReadPollingLoop(getpid(), {.frames = {{"wait", "", "/gone/job.py", 3, true}}}),
            PollingLoop::kUnknown);
}

TEST(PollingLoop, AWaitForAFileOrALoopOfStepsAsksNoRank) {
  for (const char* source : {
           "def seen():\n    return os.path.exists('flag')\nwhile not seen():\n    sleep(1)  # HERE\n",
           "while not self.is_locked:\n    self._acquire()\n    sleep(1)  # HERE\n",
           "for batch in batches():\n    loss = model(batch)\n    sleep(1)  # HERE\n",
           "while True:\n    loss = model(batch)\n    sleep(1)  # HERE\n    dist.all_reduce(loss)\n",
           "while not work.is_completed():\n    pass\nsleep(1)  # HERE\n",
       })
    EXPECT_EQ(PollingLoopIn(source), PollingLoop::kAsksNoRank) << source;
}

}  // namespace
}  // namespace gpuvet::profile
