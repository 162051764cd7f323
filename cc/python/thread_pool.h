// Threads for kernels called on NumPy arrays, where TensorFlow lends none.

#ifndef TRO_CC_PYTHON_THREAD_POOL_H_
#define TRO_CC_PYTHON_THREAD_POOL_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>

#include "cc/cpu/api.h"

namespace tro {

class ThreadPool {
 public:
  // An executor of `threads` threads, the caller included.
  static Executor Lend(int threads) {
    if (threads < 1 || threads > 1024) {
      throw std::invalid_argument("threads must be from 1 to 1024");
    }
    static auto* const pool = new ThreadPool;  // Its threads never end.
    const std::lock_guard<std::mutex> lock(pool->mutex_);
    for (; pool->size_ < threads - 1; ++pool->size_) {
      std::thread(&ThreadPool::Serve, pool).detach();
    }
    return {threads, pool, Schedule};
  }

 private:
  static void Schedule(void* self, void (*task)(void*), void* argument) {
    auto* pool = static_cast<ThreadPool*>(self);
    const std::lock_guard<std::mutex> lock(pool->mutex_);
    pool->tasks_.emplace_back(task, argument);
    pool->ready_.notify_one();
  }

  void Serve() {
    for (;;) {
      std::unique_lock<std::mutex> lock(mutex_);
      ready_.wait(lock, [this] { return !tasks_.empty(); });
      const auto [task, argument] = tasks_.front();
      tasks_.pop_front();
      lock.unlock();
      task(argument);
    }
  }

  std::mutex mutex_;
  std::condition_variable ready_;
  std::deque<std::pair<void (*)(void*), void*>> tasks_;
  int size_ = 0;
};

}  // namespace tro

#endif  // TRO_CC_PYTHON_THREAD_POOL_H_
