// Some of TensorFlow's inline functions log a number when a check fails. Abseil
// declares the templates for that extern, but these wheels lack them.

#include "tensorflow/core/platform/logging.h"

#if TRO_TF_VERSION >= 218 && TRO_TF_VERSION <= 220
template absl::log_internal::LogMessage&
absl::log_internal::LogMessage::operator<<(const int&);
template absl::log_internal::LogMessage&
absl::log_internal::LogMessage::operator<<(const size_t&);
#endif
