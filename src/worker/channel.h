#pragma once

#include <poll.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace gpuvet {

// Whole messages over a stream socket. No method blocks.
class Channel {
 public:
  static constexpr size_t kLargestMessage = size_t{64} << 20;

  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  // The announcement of a larger message closes the channel.
  void AcceptUpTo(size_t message_bytes) { most_bytes_ = message_bytes; }

  void Send(std::string_view message);
  // Sends more of what Send() could not, and returns the next message if all of it has arrived.
  std::optional<std::string> Receive();
  void Flush();

  // The other end has gone, or sent what cannot be a message.
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] bool flushed() const { return outgoing_.empty(); }
  [[nodiscard]] pollfd PollEntry() const;

 private:
  std::optional<std::string> TakeMessage();

  Fd socket_;
  std::string incoming_;
  std::string outgoing_;
  size_t most_bytes_ = kLargestMessage;
  bool closed_ = false;
};

}  // namespace gpuvet
