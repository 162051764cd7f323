#ifndef TRO_CC_CORE_LARGE_ARRAY_H_
#define TRO_CC_CORE_LARGE_ARRAY_H_

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace tro {

// Scratch that is left uninitialized. It asks for huge pages, since faulting in
// small ones takes longer than filling them does.
//
// It aligns itself within a plain block from malloc. glibc keeps such a block
// of up to 32 MB for the next call, but maps an aligned one afresh each time.
template <typename T>
class LargeArray {
 public:
  LargeArray() = default;
  explicit LargeArray(int64_t size) {
    constexpr size_t kHugePage = 2 << 20;
    size_t bytes;
    if (__builtin_mul_overflow(size + 1, sizeof(T), &bytes) ||
        bytes > PTRDIFF_MAX) {
      throw std::bad_alloc();
    }
    const size_t alignment = bytes < kHugePage ? 64 : kHugePage;
    size_t room = bytes + alignment;
    block_.reset(std::malloc(room));
    void* data = block_.get();
    if (data == nullptr) throw std::bad_alloc();
    data_ = static_cast<T*>(std::align(alignment, bytes, data, room));
    if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
  }
  T* data() const { return data_; }

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  std::unique_ptr<void, Free> block_;
  T* data_ = nullptr;
};

}  // namespace tro

#endif  // TRO_CC_CORE_LARGE_ARRAY_H_
