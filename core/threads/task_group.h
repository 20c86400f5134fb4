#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "core/threads/mailbox.h"
#include "core/threads/spin.h"

namespace doppio {

class Workers;

// The thread that runs a task group. While it waits for the group's other members, their loops may
// use it. No other work can, so one caller is never held up by another's.
struct WaitingOwner {
  Mailbox* mailbox;
  const WaitingOwner* outer;  // That of the group whose task runs this one, if any.
};

// Runs numbered tasks, which may make further ones ready, on the calling thread and on workers that
// are free. Each member has its own queue. It takes from the front of that, and then steals from
// the back of the others', so that a task tends to run on the core whose cache holds its data. One
// object serves run after run without allocating.
class TaskGroup {
 public:
  class Member;

  class Body {
   public:
    // Called once, on the calling thread.
    virtual void Start(Member& member) noexcept = 0;
    // Called for each task that was pushed.
    virtual void Run(int task, Member& member) noexcept = 0;

   protected:
    ~Body() = default;
  };

  // One thread's place in the group. Only that thread calls these.
  class alignas(64) Member final : public Offer {
   public:
    // Queues a task, at most once in a run. `cost` is in any unit.
    void Push(int task, double cost);
    // Asks free threads to come for that many tasks that have been pushed.
    void Invite(int tasks);
    // The cost of the tasks in its own queue, and in the one that it last stole from.
    double QueuedCost() const;

   private:
    friend class TaskGroup;

    void Run(Mailbox& mailbox) noexcept override;
    void Work() noexcept;
    int Take(Member& from);
    int Steal();

    TaskGroup* group_ = nullptr;
    Member* victim_ = nullptr;
    std::atomic<bool> invited_{false};  // In this run. Set before it is posted.
    SpinLock lock_;                     // Guards the queue.
    int front_ = -1, back_ = -1;
    // Both are also read without the lock. A pusher stores `size_` and then looks for a free
    // thread; a member that leaves becomes free and then loads `size_`. All of that is sequentially
    // consistent, so one of the two sees the other.
    std::atomic<int> size_{0};
    std::atomic<double> cost_{0};
  };

  // Returns when every task is done. The thread must be in a ThreadScope.
  void Run(Body& body, size_t task_count, Workers& workers);

 private:
  // A task's place in a queue, which is a doubly linked list.
  struct Link {
    int previous = -1, next = -1;
    double cost = 0;
  };

  Mailbox& MailboxOf(const Member& member);
  bool Post(Member& member);
  bool WithdrawInvitations();

  Mailbox mailbox_;  // The owner's.
  WaitingOwner owner_{&mailbox_, nullptr};
  Body* body_ = nullptr;
  Workers* workers_ = nullptr;
  int most_members_ = 1;
  std::vector<Member> members_;  // The owner, and then one for each worker.
  std::vector<Link> links_;
  // Members that are at work or have been posted. One leaves only when its queue is empty, so the
  // run is over at zero. The last decrement acquires the results of all.
  alignas(64) std::atomic<int> present_{0};
};

}  // namespace doppio
