// A running chain has threads that take turns at its boards, wires between the boards, and the host's queues.
//
// One lock guards all of it. A board runs without the lock and touches only its own FIFOs; beats enter and
// leave between its runs, under the lock. So "no board is queued or running" means that nothing can happen,
// unless a cable leads out of the process.
#pragma once
#include <backend.h>
#include <poll.h>
#include <string.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cable.h"
#include "library.h"

namespace gradchain {

enum class Outcome { PENDING, DONE, FAILED };

// A job copies between a buffer and the host's memory, or moves beats between a buffer and a port.
struct Job {
  std::shared_ptr<Outcome> outcome;
  std::shared_ptr<char[]> buffer;
  char *to;
  const char *from;  // It is null for a move.
  size_t count;      // It counts the bytes of a copy, or the beats of a move.
  uint32_t port;
};
using Jobs = std::deque<Job>;

class Chain {
 public:
  Chain(std::unique_ptr<Library> library, uint32_t threads)
      : library_(std::move(library)),
        backend_(*library_->backend),
        model_(backend_.open()),
        boards_(backend_.board_count),
        wires_(backend_.port_count) {
    for (uint32_t p = 0; p < backend_.port_count; p++) {
      const gradchain_port &port = backend_.ports[p];
      if (port.peer == GRADCHAIN_HOST) continue;
      boards_[port.board].wired_ports.push_back(p);
      if (!port.is_input) wires_[p].bytes.resize(size_t{backend_.wire_beats} * port.beat_bytes);
    }
    for (uint32_t b = 0; b < backend_.board_count; b++) wake(b);
    for (uint32_t t = 0; t < threads && t < backend_.board_count; t++) threads_.emplace_back([this] { work(); });
  }
  ~Chain() { halt(); }

  // Ends every job, and frees the threads, the model and its library.
  void halt() {
    std::call_once(halted_, [this] {
      {
        std::lock_guard<std::mutex> lock(mutex_);
        fail("the emulator was closed");
      }
      for (std::thread &thread : threads_) thread.join();
      backend_.close(model_);
      library_.reset();
      wires_.clear();
    });
  }

  // Puts sockets in the place of some wires, once and before anything is sent. A board whose wires all lead to
  // other processes' boards is told nothing here, and so stays idle.
  bool plug(const CableSettings *settings, size_t count, uint32_t tick_ms) {
    std::lock_guard<std::mutex> lock(mutex_);
    for (const CableSettings *one = settings; one != settings + count; one++) {
      const uint32_t out = find_port(one->out_port), in = find_port(one->in_port);
      if (out == backend_.port_count || in == backend_.port_count || !backend_.pass_time) return false;
      Board &board = boards_[backend_.ports[out].board];
      board.cables.push_back(&cables_.emplace_back(*one, out, in));
      auto &wired = board.wired_ports;
      for (uint32_t port : {out, in}) wired.erase(std::remove(wired.begin(), wired.end(), port), wired.end());
    }
    if (count) threads_.emplace_back([this, tick_ms] { listen(std::chrono::milliseconds(tick_ms)); });
    return true;
  }

  // Reports the work done so far, and then each cable's foreign and malformed datagrams.
  void count(uint64_t *counts) {
    std::lock_guard<std::mutex> lock(mutex_);
    *counts = 0;
    for (const Board &board : boards_) *counts += board.work;
    for (const Cable &cable : cables_) *++counts = cable.foreign, *++counts = cable.malformed;
  }

  Jobs *add_queue(uint32_t board) {
    std::lock_guard<std::mutex> lock(mutex_);
    return boards_[board].queues.emplace_back(new Jobs).get();
  }

  void submit(uint32_t board, Jobs &queue, Job job) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (!failure_.empty()) return abandon(job);
    queue.push_back(std::move(job));
    if (queue.size() == 1) wake(board);
  }

  Outcome poll(const Outcome &outcome) {
    std::lock_guard<std::mutex> lock(mutex_);
    return outcome;
  }

  // A host that waits sends nothing more, so if the chain falls quiet first, it is deadlocked.
  Outcome wait(const Outcome &outcome) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto entry = awaited_.insert(awaited_.end(), &outcome);
    if (backend_.keeps_time) board_ready_.notify_all();
    host_news_.wait(lock, [&] { return outcome != Outcome::PENDING || is_quiet(); });
    awaited_.erase(entry);
    if (outcome == Outcome::PENDING) fail(backend_.deadlock(model_));
    return outcome;
  }

  // The message is empty until the chain fails, and unchanged from then on.
  const char *failure() {
    std::lock_guard<std::mutex> lock(mutex_);
    return failure_.empty() ? "" : failure_.c_str();
  }

 private:
  // A board that stays on its core keeps its cache, but the others must not wait for ever.
  static constexpr int RUNS_PER_VISIT = 64;

  struct Board {
    bool claimed = false;  // It is queued or running.
    uint64_t work = 0;
    std::vector<uint32_t> wired_ports;
    std::vector<Cable *> cables;
    std::vector<std::unique_ptr<Jobs>> queues;
  };
  struct Wire {
    std::vector<char> bytes;
    size_t first = 0, end = 0;  // They count beats.
  };

  bool is_quiet() const { return claimed_count_ == 0 && cables_.empty(); }

  uint32_t find_port(const char *name) const {
    uint32_t port = 0;
    while (port < backend_.port_count && strcmp(backend_.ports[port].name, name)) port++;
    return port;
  }

  // Wakes a board for its datagrams, and at each tick.
  void listen(std::chrono::milliseconds tick) {
    std::unique_lock<std::mutex> lock(mutex_);
    std::vector<pollfd> sockets;
    for (const Cable &cable : cables_) sockets.push_back({cable.socket, POLLIN, 0});
    auto next_tick = std::chrono::steady_clock::now();
    while (failure_.empty()) {
      const auto now = std::chrono::steady_clock::now();
      const bool ticks = now >= next_tick;
      if (ticks) next_tick = now + tick;
      for (size_t c = 0; c < sockets.size(); c++) {
        if (sockets[c].revents) cables_[c].collect();
        cables_[c].tick_due |= ticks;
        if (sockets[c].revents || ticks) wake(backend_.ports[cables_[c].in_port].board);
      }
      lock.unlock();
      ::poll(sockets.data(), sockets.size(), std::chrono::ceil<std::chrono::milliseconds>(next_tick - now).count());
      lock.lock();
    }
  }

  // A backend that keeps time runs only while the host waits.
  bool may_run() const {
    for (const Outcome *outcome : awaited_)
      if (*outcome == Outcome::PENDING) return true;
    return !backend_.keeps_time;
  }

  // A claimed board needs no waking: it looks at its ports, under the lock, before it is let go.
  void wake(uint32_t board) {
    if (boards_[board].claimed) return;
    boards_[board].claimed = true;
    claimed_count_++;
    ready_.push_back(board);
    board_ready_.notify_one();
  }

  // Copies need no board, so only moves fail. pyopencl would print a warning for each failed copy.
  static void abandon(Job &job) {
    if (job.from) memcpy(job.to, job.from, job.count);
    *job.outcome = job.from ? Outcome::DONE : Outcome::FAILED;
  }

  void fail(const char *reason) {
    if (failure_.empty()) failure_ = reason;
    for (Board &board : boards_) {
      for (auto &queue : board.queues) {
        for (Job &job : *queue) abandon(job);
        queue->clear();
      }
    }
    board_ready_.notify_all();
    host_news_.notify_all();
  }

  void work() {
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      board_ready_.wait(lock, [this] { return (!ready_.empty() && may_run()) || !failure_.empty(); });
      if (!failure_.empty()) return;
      const uint32_t board = ready_.front();
      ready_.pop_front();
      if (visit(board, lock)) {
        ready_.push_back(board);
      } else {
        boards_[board].claimed = false;
        if (--claimed_count_ == 0) host_news_.notify_all();
      }
    }
  }

  // Returns whether the board has more to do.
  bool visit(uint32_t board, std::unique_lock<std::mutex> &lock) {
    exchange(board);
    for (int run = 0; run < RUNS_PER_VISIT && may_run(); run++) {
      lock.unlock();
      const gradchain_status status = backend_.run(model_, board);
      lock.lock();
      if (status == GRADCHAIN_FAILED) fail(backend_.failure(model_, board));
      if (!failure_.empty()) return false;
      if (backend_.work) boards_[board].work = backend_.work(model_, board);
      if (!exchange(board) && status == GRADCHAIN_QUIET) return false;
    }
    return true;
  }

  // Returns whether any beat entered or left the board.
  bool exchange(uint32_t board) {
    bool moved = false;
    for (uint32_t port : boards_[board].wired_ports)
      moved |= backend_.ports[port].is_input ? receive(port) : send(port);
    for (Cable *cable : boards_[board].cables) moved |= serve(*cable);
    for (auto &queue : boards_[board].queues) moved |= advance(*queue);
    return moved;
  }

  bool serve(Cable &cable) {
    const auto through = [this](uint32_t port) {
      return [this, port](char *words, size_t count) { return backend_.move(model_, port, words, count); };
    };
    const bool ticks = std::exchange(cable.tick_due, false);
    if (ticks) backend_.pass_time(model_, cable.out_port, cable.steps_per_tick);
    return cable.send(through(cable.out_port)) | cable.deliver(through(cable.in_port)) | ticks;
  }

  bool send(uint32_t source) {
    const gradchain_port &port = backend_.ports[source];
    Wire &wire = wires_[source];
    char *free_space = wire.bytes.data() + wire.end * port.beat_bytes;
    const size_t beats = backend_.move(model_, source, free_space, backend_.wire_beats - wire.end);
    wire.end += beats;
    if (beats) wake(backend_.ports[port.peer].board);
    return beats;
  }

  bool receive(uint32_t sink) {
    const gradchain_port &port = backend_.ports[sink];
    Wire &wire = wires_[port.peer];
    if (wire.end == 0) return false;
    char *oldest = wire.bytes.data() + wire.first * port.beat_bytes;
    const size_t beats = backend_.move(model_, sink, oldest, wire.end - wire.first);
    wire.first += beats;
    if (wire.first == wire.end) {
      if (wire.end == backend_.wire_beats) wake(backend_.ports[port.peer].board);
      wire.first = wire.end = 0;
    }
    return beats;
  }

  bool advance(Jobs &queue) {
    bool moved = false;
    while (!queue.empty()) {
      Job &job = queue.front();
      if (job.from) {
        memcpy(job.to, job.from, job.count);
      } else {
        const size_t beats = backend_.move(model_, job.port, job.to, job.count);
        moved |= beats != 0;
        job.to += beats * backend_.ports[job.port].beat_bytes;
        job.count -= beats;
        if (job.count) break;
      }
      *job.outcome = Outcome::DONE;
      queue.pop_front();
      host_news_.notify_all();
    }
    return moved;
  }

  std::unique_ptr<Library> library_;
  const gradchain_backend_t backend_;
  void *const model_;
  std::vector<Board> boards_;
  std::vector<Wire> wires_;  // They are kept by the port that writes them.
  std::deque<Cable> cables_;
  std::deque<uint32_t> ready_;
  size_t claimed_count_ = 0;
  std::list<const Outcome *> awaited_;
  std::string failure_;
  std::mutex mutex_;
  std::condition_variable board_ready_, host_news_;
  std::once_flag halted_;
  std::vector<std::thread> threads_;
};

}  // namespace gradchain
