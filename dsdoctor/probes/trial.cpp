// Uses of the C++ library and OpenMP that a real op makes, so that it needs the same symbol versions at load time.
// The USES_ macros follow the op's own sources: a symbol that the op lacks would be a false alarm.
#include <exception>
#include <functional>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>
#ifdef USES_CONDITION_VARIABLE
#include <condition_variable>
void trial_wait(std::condition_variable& signal, std::unique_lock<std::mutex>& lock) { signal.wait(lock); }
#endif
#ifdef USES_LIBAIO
extern "C" int io_destroy(void*);
int trial_libaio() { return io_destroy(nullptr); }
#endif

void trial_terminates(std::function<void(std::string)>& callback) noexcept { callback("a string to destroy"); }

void trial_assign(std::string& text, const char* other) { text = other; }

extern "C" int trial_sum(int count)
{
    std::vector<int> numbers;
    for (int i = 0; i < count; ++i) numbers.push_back(i);
    int sum = 0;
#ifdef USES_OPENMP
#pragma omp parallel for reduction(+ : sum) num_threads(2)
#endif
    for (int i = 0; i < count; ++i) sum += numbers[i];
    try {
        std::ostringstream text;
        text << sum;
        throw text.str();
    } catch (...) {
        std::exception_ptr caught = std::current_exception();
        std::exception_ptr copy = caught;
        return copy ? sum : -1;
    }
}
