// Uses of the C++ library and OpenMP that a real op makes, so that it needs the same symbol versions at load time.
// The USES_ macros follow the op's own sources: a symbol that the op lacks would be a false alarm.
#include <exception>

// Where Python has loaded the compiler's own libstdc++ no version can be missing, and these slow headers prove nothing.
#ifndef SAME_LIBSTDCXX
#include <iostream>
#include <sstream>
#include <string>
#include <vector>
void trial_callback(std::string) __attribute__((weak));
// A handler that may not match, inside noexcept, is what makes gcc 14 and later call __cxa_call_terminate.
void trial_terminate() noexcept
{
    try {
        trial_callback("a string to destroy");
    } catch (const std::exception&) {
    }
}
void trial_assign(std::string& text, const char* other) { text = other; }
void trial_grow(std::vector<long>& numbers, std::size_t count) { numbers.reserve(count); }
std::string trial_format(long number)
{
    std::ostringstream text;
    text << number;
    return text.str();
}
#ifdef USES_CONDITION_VARIABLE
#include <condition_variable>
void trial_wait(std::condition_variable& signal, std::unique_lock<std::mutex>& lock) { signal.wait(lock); }
#endif
#endif

#ifdef USES_LIBAIO
extern "C" int io_destroy(void*);
int trial_libaio() { return io_destroy(nullptr); }
#endif

extern "C" int trial_sum(int count)
{
    int sum = 0;
#ifdef USES_OPENMP
#pragma omp parallel for reduction(+ : sum) num_threads(2)
#endif
    for (int i = 0; i < count; ++i) sum += i;
    try {
        throw std::exception();
    } catch (...) {
        std::exception_ptr caught = std::current_exception();
        std::exception_ptr copy = caught;
        return copy ? sum : -1;
    }
}
