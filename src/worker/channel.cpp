#include "worker/channel.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>

namespace gpuvet {

void Channel::Send(std::string_view message) {
  const auto size = static_cast<uint32_t>(message.size());
  outgoing_.append(reinterpret_cast<const char*>(&size), sizeof size).append(message);
  Flush();
}

void Channel::Flush() {
  while (!outgoing_.empty()) {
    const ssize_t sent = send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) return;
    // After an error the rest is dropped. Receive() finds the end, once it has read what was sent before it.
    outgoing_.erase(0, sent < 0 ? std::string::npos : static_cast<size_t>(sent));
  }
}

std::optional<std::string> Channel::TakeMessage() {
  uint32_t size = 0;
  if (incoming_.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, incoming_.data(), sizeof size);
  if (size > most_bytes_) closed_ = true;
  if (incoming_.size() < sizeof size + size) return std::nullopt;
  std::string message = incoming_.substr(sizeof size, size);
  incoming_.erase(0, sizeof size + size);
  return message;
}

std::optional<std::string> Channel::Receive() {
  Flush();
  while (true) {
    if (auto message = TakeMessage()) return message;
    if (closed_) return std::nullopt;
    std::array<char, 8192> chunk;  // NOLINT(*-member-init): filled by recv()
    const ssize_t size = recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (size <= 0) {
      closed_ = size == 0 || errno != EAGAIN;
      return std::nullopt;
    }
    incoming_.append(chunk.data(), static_cast<size_t>(size));
  }
}

pollfd Channel::PollEntry() const {
  return {socket_.get(), static_cast<short>(flushed() ? POLLIN : POLLIN | POLLOUT), 0};
}

}  // namespace gpuvet
