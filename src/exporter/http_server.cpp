#include "exporter/http_server.h"

#include <sys/resource.h>

#include <utility>
// Boost 1.74's Asio forgets <utility>.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <csignal>
#include <list>
#include <optional>
#include <thread>

#include "base/clock.h"
#include "base/format.h"

namespace gpuvet {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kMostConnections = 128;
constexpr size_t kLargestRequest = 8192;
constexpr Duration kTimeForFirstRequest = 5s;
constexpr Duration kTimeBetweenRequests = 5min;  // above any usual scrape interval
constexpr Duration kTimeForResponse = 30s;

// Half of the descriptors stay free for workers and files.
size_t ConnectionLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<size_t>(files.rlim_cur / 2, 1, kMostConnections);
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, const HttpServer::Handler& handler)
      : socket_(std::move(socket)), handler_(handler) {}

  void Read(Duration limit) {
    deadline_ = Now() + limit;
    parser_.emplace().header_limit(kLargestRequest);
    http::async_read(socket_, buffer_, *parser_,
                     [self = shared_from_this()](error_code error, size_t) { self->OnRequest(error); });
  }

  void Close() {
    error_code ignored;
    socket_.close(ignored);
  }

  [[nodiscard]] bool open() const { return socket_.is_open(); }
  // The earliest is that of the oldest client that has yet to ask for anything, and the latest those of
  // scrapers that keep their connections.
  [[nodiscard]] Time deadline() const { return deadline_; }
  // Whether a request has arrived that the server has yet to look at.
  [[nodiscard]] bool unheard() const {
    error_code ignored;
    return buffer_.size() == 0 && !parser_->got_some() && socket_.available(ignored) > 0;
  }

 private:
  void OnRequest(error_code error) {
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      return Write(HttpResponse::Text(431, "The request is too large.\n"), false);
    }
    if (error == http::error::end_of_stream ||
        (error && error.category() != make_error_code(http::error::bad_method).category())) {
      return Close();
    }
    const auto& request = parser_->get();
    const bool head = request.method() == http::verb::head;
    if (parser_->is_header_done() && !head && request.method() != http::verb::get) {
      return Write(HttpResponse::Text(405, "Only GET and HEAD are answered.\n"), false);
    }
    if (error) return Write(HttpResponse::Text(400, "The request is not valid HTTP.\n"), false);
    const std::string_view target(request.target().data(), request.target().size());
    Write(handler_(target.substr(0, target.find('?'))), request.keep_alive() && request.version() >= 11,
          head);
  }

  void Write(HttpResponse response, bool keep_alive, bool head_only = false) {
    deadline_ = Now() + kTimeForResponse;
    const auto reason = http::obsolete_reason(http::int_to_status(response.status));
    header_ = Format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nX-Content-Type-Options: "
        "nosniff\r\n{}{}\r\n",
        response.status, std::string_view(reason.data(), reason.size()), response.content_type,
        response.body->size(), response.status == 405 ? "Allow: GET, HEAD\r\n" : "",
        keep_alive ? "" : "Connection: close\r\n");
    const std::array<asio::const_buffer, 2> parts = {asio::buffer(header_),
                                                     asio::buffer(*response.body, head_only ? 0 : SIZE_MAX)};
    asio::async_write(
        socket_, parts,
        [self = shared_from_this(), body = response.body, keep_alive](error_code error, size_t) {
          keep_alive && !error ? self->Read(kTimeBetweenRequests) : self->Close();
        });
  }

  tcp::socket socket_;
  const HttpServer::Handler& handler_;
  boost::beast::flat_buffer buffer_{kLargestRequest};
  std::optional<http::request_parser<http::empty_body>> parser_;
  std::string header_;
  Time deadline_;
};

}  // namespace

class HttpServer::Engine {
 public:
  Engine(Fd listener, Handler handler) : handler_(std::move(handler)) {
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
    acceptor_.assign(address.ss_family == AF_INET6 ? tcp::v6() : tcp::v4(),
                     fcntl(listener.get(), F_DUPFD_CLOEXEC, 0));
    Accept();
    // Signals must reach the main thread, whose waits they interrupt.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    thread_ = std::thread([this] { context_.run(); });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() {
    context_.stop();
    thread_.join();
  }

 private:
  void Accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!error) {
        Admit(std::move(socket));
        return Accept();
      }
      // Out of descriptors, most likely. Trying again at once would spin.
      retry_timer_.expires_after(50ms);
      retry_timer_.async_wait([this](error_code) { Accept(); });
    });
  }

  void Admit(tcp::socket socket) {
    connections_.remove_if([](const auto& connection) { return !connection->open(); });
    if (connections_.size() >= limit_) {
      connections_.sort([](const auto& a, const auto& b) { return a->deadline() < b->deadline(); });
      auto victim =
          std::ranges::find_if(connections_, [](const auto& connection) { return !connection->unheard(); });
      if (victim == connections_.end()) victim = connections_.begin();
      (*victim)->Close();
      connections_.erase(victim);
    }
    error_code ignored;
    socket.set_option(tcp::no_delay(true), ignored);
    connections_.emplace_back(std::make_shared<Connection>(std::move(socket), handler_))
        ->Read(kTimeForFirstRequest);
    if (!std::exchange(sweeping_, true)) Sweep();
  }

  // One timer for all, which costs a scrape nothing.
  void Sweep() {
    connections_.remove_if([](const auto& connection) {
      if (Now() >= connection->deadline()) connection->Close();
      return !connection->open();
    });
    sweeping_ = !connections_.empty();
    if (!sweeping_) return;
    sweep_timer_.expires_after(2s);
    sweep_timer_.async_wait([this](error_code) { Sweep(); });
  }

  Handler handler_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  asio::steady_timer retry_timer_{context_};
  asio::steady_timer sweep_timer_{context_};
  std::list<std::shared_ptr<Connection>> connections_;
  size_t limit_ = ConnectionLimit();
  bool sweeping_ = false;
  std::thread thread_;
};

HttpServer::HttpServer(Fd listener, Handler handler)
    : engine_(std::make_unique<Engine>(std::move(listener), std::move(handler))) {}

HttpServer::~HttpServer() = default;

}  // namespace gpuvet
