// Calls all of recurra.hpp. Usage: wrapper examples/amp.json

#undef NDEBUG
#include <array>
#include <cassert>
#include <cstring>
#include <recurra.hpp>

using Floats = std::vector<float>;

static const char ADDER[] = R"({"in_shape": [null, null, 2], "metadata": {"loudness": -18.5},
    "layers": [{"type": "dense", "shape": [null, null, 1], "weights": [[[1], [2]], [0]]}]})";

template <class Call> static void refused(RecurraStatus status, const char *words, Call call) {
    try {
        call();
        assert(!"it was accepted");
    } catch (const recurra::Error &error) {
        assert(error.status == status && std::strstr(error.what(), words));
    }
}

static Floats step(recurra::Stream &stream, std::size_t row) {
    Floats input(200, 0.5f), output(200);
    assert(stream.process_rows({&row, 1}, input, output));
    return output;
}

static void describes_and_runs() {
    auto model = recurra::Model::from_bytes(ADDER, sizeof ADDER - 1);
    assert(model.format() == "rtneural" && model.is_amp() && !model.sample_rate() && model.warnings().empty());
    assert(model.metadata("loudness") == "-18.5" && !model.metadata("gain") && model.metadata_keys().size() == 1);
    const RecurraPort &port = *model.inputs().at(0);
    assert(port.rank == 3 && port.shape[0] == -1 && port.shape[2] == 2 && port.required && model.outputs().size() == 1);

    const float values[] = {1, 2, 3, 4};
    const std::size_t shape[] = {2, 1, 2};
    const RecurraInput inputs[] = {{port.name, RECURRA_TYPE_F32, shape, 3, values, 4}};
    recurra::Session session(model);
    assert(session.run(inputs) && !session.result(1));
    assert(session.result(0)->shape[0] == 2 && static_cast<const float *>(session.result(0)->data)[1] == 11);
    assert(session.reset() && !session.result(0));

    recurra::StreamOptions options{};
    options.sample_rate = 44100;
    refused(RECURRA_STATUS_INVALID, "`model_rate`", [&] { recurra::Stream(model, options); });
    options.model_rate = 48000;
    recurra::Stream stream(model, options);
    assert(stream.delay() == 65 && stream.finish().size() == 65 && stream.rate().second == 1 && stream.output_steps(7) == 7);
    std::array<float, 3> odd{};
    assert(!stream.process(odd) && std::strstr(recurra::last_error(), "whole steps"));
}

static void carries_state_by_row(const char *path) {
    recurra::StreamOptions options{};
    options.sample_rate = 22050;
    recurra::Stream one(recurra::Model(path), options);
    options.rows = options.threads = 2;
    recurra::Stream pair(recurra::Model(path), options);
    assert(pair.rows() == 2 && pair.input_size() == 1 && pair.output_size() == 1);

    Floats first = step(pair, 1);
    auto all = pair.save(), row = pair.save(1);
    auto twin = pair.copy();
    Floats second = step(pair, 1);
    assert(second != first && step(twin, 1) == second);
    one.restore(row);
    assert(step(one, 0) == second);
    one.restore(all, 0, 1);
    assert(step(one, 0) == second);
    refused(RECURRA_STATUS_INVALID, "1 rows", [&] { one.restore(all); });

    pair.restore(all);
    for (const RecurraPort *port : pair.states()) {
        std::vector<std::size_t> shape(port->shape, port->shape + port->rank);
        std::size_t length = 1;
        for (std::size_t size : shape) length *= size;
        std::vector<std::int64_t> room(length);
        const RecurraOutput to[] = {{port->name, port->element_type, room.data(), length}};
        const RecurraInput from[] = {{port->name, port->element_type, shape.data(), shape.size(), room.data(), length}};
        pair.get_state(1, to);
        pair.set_state(0, from);
    }
    assert(step(pair, 0) == second && pair.reset(0) && step(pair, 0) == first && !pair.reset(2) && pair.reset());
}

int main(int, char **words) {
    assert(!recurra::version().empty() && !recurra::Stream() && !recurra::Stream().reset());
    refused(RECURRA_STATUS_IO, "absent", [] { recurra::Model("absent.nam"); });
    describes_and_runs();
    carries_state_by_row(words[1]);
}
