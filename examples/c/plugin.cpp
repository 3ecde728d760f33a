// The heart of an amp plug-in: a callback that never waits, and models that change while it plays.
// Usage: plugin MODEL... It plays a tone on one thread while another loads each model in turn.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <recurra.hpp>
#include <thread>

class Amp {
public:
    // On any thread but the audio thread. Returns the latency to report to the host.
    std::size_t load(const std::filesystem::path &path, double sample_rate) {
        recurra::StreamOptions options{};
        options.sample_rate = sample_rate;
        recurra::Stream stream(recurra::Model(path), options);
        if (stream.input_size() != 1 || stream.output_size() != 1 || stream.rate().first != 1 || stream.rate().second != 1) {
            throw std::runtime_error("this plug-in plays mono models without knobs");
        }
        std::size_t latency = stream.delay();
        while (busy.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
        std::swap(spare, stream);
        is_fresh = true;
        busy.clear(std::memory_order_release);
        return latency; // An older stream is freed here, and never on the audio thread.
    }

    // On the audio thread. If a load is handing over just now, the next block takes its stream.
    void process(recurra::Span<float> block) noexcept {
        if (!busy.test_and_set(std::memory_order_acquire)) {
            if (std::exchange(is_fresh, false)) std::swap(active, spare);
            busy.clear(std::memory_order_release);
        }
        if (!active || !active.process(block)) std::fill(block.begin(), block.end(), 0.0f);
    }

private:
    recurra::Stream active, spare;
    bool is_fresh = false;
    std::atomic_flag busy = ATOMIC_FLAG_INIT; // It guards the two before it.
};

int main(int count, char **words) {
    Amp amp;
    std::atomic<bool> is_loading = true;
    float peak = 0;
    std::thread audio([&] {
        std::array<float, 64> block;
        for (int time = 0, left = 100; left > 0; left -= !is_loading) {
            for (float &sample : block) sample = 0.5f * std::sin(0.0625f * static_cast<float>(time = (time + 1) % 201));
            amp.process(block);
            for (float sample : block) peak = std::max(peak, std::abs(sample));
        }
    });
    int status = count < 2;
    for (int index = 1; index < count; index++) {
        try {
            std::printf("%s: %zu samples of latency\n", words[index], amp.load(words[index], 96000));
        } catch (const std::exception &error) {
            std::fprintf(stderr, "%s: %s\n", words[index], error.what());
            status = 1;
        }
    }
    is_loading = false;
    audio.join();
    std::printf("The peak was %.3f.\n", static_cast<double>(peak));
    return status || peak == 0;
}
