// Recurra for C++17: objects that own the handles of recurra.h, which documents each call.
//
// What is real-time safe is `noexcept`, and returns whether it succeeded. Everything else throws recurra::Error.

#ifndef RECURRA_HPP
#define RECURRA_HPP

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "recurra.h"

namespace recurra {

inline std::string_view version() noexcept { return recurra_version(); }

// Why the last call that failed on this thread did so. The next failure frees that text, so ask in a statement of its
// own.
inline const char *last_error() noexcept { return recurra_error_message(); }

class Error : public std::runtime_error {
public:
    explicit Error(RecurraStatus cause) : std::runtime_error(last_error()), status(cause) {}
    RecurraStatus status;
};

// Values that lie side by side: a pointer and a count, an array, a vector or a std::span.
template <class T> struct Span {
    constexpr Span() noexcept = default;
    constexpr Span(T *first, std::size_t count) noexcept : first_(first), count_(count) {}
    template <class Range, class Value = std::remove_pointer_t<decltype(std::data(std::declval<Range &>()))>,
              class = std::enable_if_t<std::is_convertible_v<Value (*)[], T (*)[]>>>
    constexpr Span(Range &&range) noexcept : Span(std::data(range), std::size(range)) {}

    constexpr T *data() const noexcept { return first_; }
    constexpr std::size_t size() const noexcept { return count_; }
    constexpr T *begin() const noexcept { return first_; }
    constexpr T *end() const noexcept { return first_ + count_; }
    constexpr T &operator[](std::size_t index) const noexcept { return first_[index]; }

private:
    T *first_ = nullptr;
    std::size_t count_ = 0;
};

namespace detail {

inline void check(RecurraStatus status) {
    if (status != RECURRA_STATUS_OK) throw Error(status);
}

struct Free {
    void operator()(RecurraModel *model) const noexcept { recurra_model_free(model); }
    void operator()(RecurraStream *stream) const noexcept { recurra_stream_free(stream); }
    void operator()(RecurraSession *session) const noexcept { recurra_session_free(session); }
};

// It can be moved and swapped, which allocates nothing. One that is empty fails each call.
template <class T> class Handle {
public:
    // For the calls of recurra.h.
    T *get() const noexcept { return own_.get(); }
    explicit operator bool() const noexcept { return get() != nullptr; }

protected:
    template <class Create, class... Arguments> void create(Create make, Arguments... arguments) {
        T *made = nullptr;
        check(make(arguments..., &made));
        own_.reset(made);
    }

    // What `pick` gives for each index, up to its first null.
    template <class Item> std::vector<const Item *> list(const Item *(*pick)(const T *, std::size_t)) const {
        std::vector<const Item *> items;
        while (const Item *item = pick(get(), items.size())) items.push_back(item);
        return items;
    }

private:
    std::unique_ptr<T, Free> own_;
};

// Asks `fill` for its length, and then for its values. A null buffer would only ask again, so there is room to spare.
template <class T, class Fill, class... Arguments> std::vector<T> collect(Fill fill, Arguments... arguments) {
    std::size_t length = 0;
    check(fill(arguments..., nullptr, 0, &length));
    std::vector<T> values(length + 1);
    check(fill(arguments..., values.data(), values.size(), &length));
    values.pop_back();
    return values;
}

} // namespace detail

// Packed weights, which threads may share. Its streams and sessions may outlive it, but its names and ports do not.
class Model : public detail::Handle<RecurraModel> {
public:
    Model() noexcept = default;
    explicit Model(const std::filesystem::path &path, const RecurraOptions &options = {}) {
        create(recurra_model_open, reinterpret_cast<const char *>(path.u8string().c_str()), &options);
    }
    explicit Model(const RecurraLayer &layer) { create(recurra_model_from_layer, &layer); }

    // From the contents of a file, such as a plug-in's binary resource.
    static Model from_bytes(const void *bytes, std::size_t length, const RecurraOptions &options = {}) {
        Model model;
        model.create(recurra_model_from_bytes, bytes, length, &options);
        return model;
    }

    std::string_view format() const noexcept { return recurra_model_format(get()); }
    std::string_view warnings() const noexcept { return recurra_model_warnings(get()); }
    bool is_amp() const noexcept { return recurra_model_is_amp(get()); }
    std::optional<double> sample_rate() const noexcept {
        double hertz = recurra_model_sample_rate(get());
        return hertz > 0 ? std::optional(hertz) : std::nullopt;
    }
    std::optional<std::string> metadata(const char *key) const {
        const char *value = recurra_model_metadata(get(), key);
        return value ? std::optional<std::string>(value) : std::nullopt;
    }
    std::vector<const char *> metadata_keys() const { return list(recurra_model_metadata_key); }
    std::vector<const RecurraPort *> inputs() const { return list(recurra_model_input); }
    std::vector<const RecurraPort *> outputs() const { return list(recurra_model_output); }
};

using StreamOptions = RecurraStreamOptions;

// The state of some independent rows. A block is [steps, rows, features], so channels are interleaved.
class Stream : public detail::Handle<RecurraStream> {
public:
    Stream() noexcept = default;
    explicit Stream(const Model &model, const StreamOptions &options = {}) {
        create(recurra_stream_open, model.get(), &options);
    }

    // Another that goes on from where this one is.
    Stream copy() const {
        Stream other;
        other.create(recurra_stream_copy, get());
        return other;
    }

    std::size_t rows() const noexcept { return recurra_stream_rows(get()); }
    std::size_t input_size() const noexcept { return recurra_stream_input_size(get()); }
    std::size_t output_size() const noexcept { return recurra_stream_output_size(get()); }
    std::size_t delay() const noexcept { return recurra_stream_delay(get()); }
    std::size_t input_delay() const noexcept { return recurra_stream_input_delay(get()); }
    std::size_t output_steps(std::size_t steps, std::size_t row = 0) const noexcept {
        return recurra_stream_output_steps(get(), row, steps);
    }
    std::pair<std::size_t, std::size_t> rate() const {
        std::pair<std::size_t, std::size_t> both;
        detail::check(recurra_stream_rate(get(), &both.first, &both.second));
        return both;
    }

    [[nodiscard]] bool process(Span<const float> input, Span<float> output) noexcept {
        return !recurra_stream_run(get(), input.data(), input.size(), output.data(), output.size());
    }
    [[nodiscard]] bool process(Span<float> block) noexcept { return process(block, block); }
    [[nodiscard]] bool process_rows(Span<const std::size_t> which, Span<const float> input, Span<float> output) noexcept {
        return !recurra_stream_run_rows(get(), which.data(), which.size(), input.data(), input.size(), output.data(),
                                        output.size());
    }
    bool reset() noexcept { return !recurra_stream_reset(get()); }
    bool reset(std::size_t row) noexcept { return !recurra_stream_reset_row(get(), row); }
    std::vector<float> finish() { return detail::collect<float>(recurra_stream_finish, get()); }

    std::vector<std::uint8_t> save() const { return detail::collect<std::uint8_t>(recurra_stream_save, get()); }
    std::vector<std::uint8_t> save(std::size_t row) const {
        return detail::collect<std::uint8_t>(recurra_stream_save_row, get(), row);
    }
    void restore(Span<const std::uint8_t> bytes) { detail::check(recurra_stream_restore(get(), bytes.data(), bytes.size())); }
    void restore(Span<const std::uint8_t> bytes, std::size_t row, std::size_t source = 0) {
        detail::check(recurra_stream_restore_row(get(), row, bytes.data(), bytes.size(), source));
    }

    std::vector<const RecurraPort *> states() const { return list(recurra_stream_state); }
    void get_state(std::size_t row, Span<const RecurraOutput> arrays) const {
        detail::check(recurra_stream_get_state(get(), row, arrays.data(), arrays.size()));
    }
    void set_state(std::size_t row, Span<const RecurraInput> arrays) {
        detail::check(recurra_stream_set_state(get(), row, arrays.data(), arrays.size()));
    }
};

// Runs any model on arrays by name.
class Session : public detail::Handle<RecurraSession> {
public:
    Session() noexcept = default;
    explicit Session(const Model &model, Span<const RecurraFeedback> feedback = {}, std::size_t threads = 1) {
        create(recurra_session_new, model.get(), threads, feedback.data(), feedback.size());
    }

    [[nodiscard]] bool run(Span<const RecurraInput> inputs, Span<const RecurraOutput> outputs = {}) noexcept {
        return !recurra_session_run(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size());
    }
    const RecurraInput *result(std::size_t index) const noexcept { return recurra_session_result(get(), index); }
    bool reset() noexcept { return !recurra_session_reset(get()); }
};

} // namespace recurra

#endif // RECURRA_HPP
