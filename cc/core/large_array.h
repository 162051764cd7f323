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
template <typename T>
class LargeArray {
 public:
  LargeArray() = default;
  explicit LargeArray(int64_t size) {
    constexpr size_t kHugePage = 2 << 20;
    size_t bytes;
    void* data = nullptr;
    if (__builtin_mul_overflow(size + 1, sizeof(T), &bytes) ||
        posix_memalign(&data, bytes < kHugePage ? 64 : kHugePage, bytes) != 0) {
      throw std::bad_alloc();
    }
    data_.reset(static_cast<T*>(data));
    if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
  }
  T* data() const { return data_.get(); }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace tro

#endif  // TRO_CC_CORE_LARGE_ARRAY_H_
