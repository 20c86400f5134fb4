#pragma once

#include <httplib.h>

#include <chrono>
#include <functional>
#include <future>
#include <list>
#include <system_error>
#include <utility>

// A thread for each connection. httplib's own pool has a fixed size, and an idle keep-alive
// connection holds one of its threads, so a few idle clients would make all others wait.
class ConnectionThreads : public httplib::TaskQueue {
 public:
  using Accepted = decltype(std::declval<TaskQueue>().enqueue({}));  // void in older versions.

  Accepted enqueue(std::function<void()> connection) override {
    on_idle();
    try {
      running_.push_back(std::async(std::launch::async, connection));
    } catch (const std::system_error&) {
      connection();  // There are no more threads, so new connections wait for this one.
    }
    return static_cast<Accepted>(true);
  }

  void on_idle() override {
    running_.remove_if([](const std::future<void>& done) {
      return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
  }

  void shutdown() override { running_.clear(); }  // Waits for each.

 private:
  std::list<std::future<void>> running_;
};
