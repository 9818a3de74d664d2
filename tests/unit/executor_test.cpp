#include "base/executor.hpp"

#include <gmock/gmock.h>

#include <atomic>
#include <csignal>
#include <latch>
#include <numeric>
#include <thread>

#include "base/error.hpp"
#include "base/interrupts.hpp"

namespace ckpt_doctor::testing {
namespace {

class Executing : public ::testing::Test {
 protected:
  // Returns how many threads have called it so far. An id could be that of a thread that has ended.
  std::size_t count_thread() {
    thread_local const ::testing::TestInfo* counted_in = nullptr;
    const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
    return std::exchange(counted_in, test) == test ? threads.load() : ++threads;
  }

  const Runtime runtime{.jobs = 4};
  const RuntimeScope scope{runtime};
  std::atomic<std::size_t> threads = 0;
};

TEST_F(Executing, LoopsReuseTheThreadsOfTheBudget) {
  for (int round = 0; round < 20; ++round) {
    std::latch all(4);
    parallel_for(Work::computing, 100, [&](std::size_t index) {
      count_thread();
      EXPECT_EQ(&RuntimeScope::current(), &runtime);
      if (index < 4) all.arrive_and_wait();
    });
  }
  EXPECT_EQ(threads, 4U);
}

TEST_F(Executing, NestedLoopsFinishWhileEveryThreadIsTaken) {
  const std::size_t count = Budget::current().waiting_threads + 1;
  std::latch all(static_cast<std::ptrdiff_t>(count));
  std::atomic<std::size_t> calls = 0;
  parallel_for(Work::waiting, count, [&](std::size_t /*outer*/) {
    all.arrive_and_wait();
    parallel_for(Work::waiting, 5, [&](std::size_t /*inner*/) {
      parallel_for(Work::computing, 3, [&](std::size_t /*innermost*/) { ++calls; });
    });
  });
  EXPECT_EQ(calls, count * 15);
}

TEST_F(Executing, OneJobStartsNoThread) {
  const Runtime alone{.jobs = 1};
  const RuntimeScope inner(alone);
  for (const Work kind : {Work::computing, Work::waiting})
    parallel_for(kind, 10'000, [&](std::size_t /*index*/) { count_thread(); });
  Task([&] { count_thread(); }).finish();
  EXPECT_EQ(count_thread(), 1U);
}

TEST_F(Executing, TheLowestIndexThatThrowsWins) {
  std::latch later_ones(3);
  const auto work = [&](std::size_t index) {
    index == 0 ? later_ones.wait() : later_ones.arrive_and_wait();
    fail("index {}", index);
  };
  EXPECT_THAT([&] { parallel_for(Work::computing, 4, work); }, ::testing::ThrowsMessage<Error>("index 0"));
}

TEST_F(Executing, AnInterruptStopsALoop) {
  const DeferredInterrupts deferred;
  const auto work = [](Turn turn) {
    if (turn.index == 5) static_cast<void>(std::raise(SIGTERM));  // a shell starts a background job with SIGINT ignored
  };
  EXPECT_THROW(compute_in_turns(100, work), Interrupted);
}

TEST_F(Executing, TurnsComeInOrderAndEndAtAFailure) {
  std::vector<std::size_t> order;
  const auto work = [&](Turn turn) {
    if (turn.index == 200) fail("no room");
    if (turn.wait()) order.push_back(turn.index);
    if (turn.index % 2 == 0) turn.pass();
  };
  EXPECT_THROW(compute_in_turns(300, work), Error);
  std::vector<std::size_t> wanted(200);
  std::iota(wanted.begin(), wanted.end(), 0);
  EXPECT_EQ(order, wanted);
}

TEST_F(Executing, SpareThreadsJoinALoopThatIsAlreadyRunning) {
  SpareThreads spare;
  std::latch three(3);
  std::atomic<int> running = 0;
  const auto work = [&](std::size_t index) {
    EXPECT_LE(++running, index < 100 ? 1 : 3);
    if (index == 100) spare.add(2);
    if (index >= 100 && index < 103) three.arrive_and_wait();
    std::this_thread::yield();
    --running;
  };
  parallel_for(Work::waiting, 200, work, &spare);
  EXPECT_EQ(spare.count, 2U);
}

TEST_F(Executing, ATaskRunsBesideItsCallerAndPassesOnItsException) {
  std::latch begun(1);
  Task task([&] {
    begun.count_down();
    fail("late");
  });
  begun.wait();
  EXPECT_THROW(task.finish(), Error);
}

}  // namespace
}  // namespace ckpt_doctor::testing
