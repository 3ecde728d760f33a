// Recurra's C interface. Generated from crates/c/src by `RECURRA_WRITE_HEADER=1 cargo test --test c`.
//
// - A function that can fail returns a status, and recurra_error_message() then gives the cause.
// - A null pointer is an error unless it is said to be optional, or its length is 0. Any other must be valid for its
//   length, and strings are UTF-8 with a final zero.
// - Whatever is created is freed by its own function, in any order. Those functions ignore null.
// - A model may be shared by threads. A stream or a session may be used by one thread at a time.

#ifndef RECURRA_H
#define RECURRA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. Later versions may add kinds of failure.
typedef enum RecurraStatus {
  // It succeeded.
  RECURRA_STATUS_OK = 0,
  // A pointer is null, or a length, shape, name or value is wrong, in an argument or in the model.
  RECURRA_STATUS_INVALID = 1,
  // The model or an option asks for something that cannot be honoured.
  RECURRA_STATUS_UNSUPPORTED = 2,
  // A file could not be read.
  RECURRA_STATUS_IO = 3,
  // A file is cut short, or does not parse.
  RECURRA_STATUS_DAMAGED = 4,
  // An allocation failed.
  RECURRA_STATUS_OUT_OF_MEMORY = 5,
  // The library has a fault. Reset or free the object that was in use.
  RECURRA_STATUS_INTERNAL = 6,
  // A file is past one of the limits on what loading may take.
  RECURRA_STATUS_TOO_LARGE = 7,
} RecurraStatus;

// The type of an array's values.
typedef enum RecurraType {
  // float.
  RECURRA_TYPE_F32 = 0,
  // int64_t, for integers and flags of any width.
  RECURRA_TYPE_I64 = 1,
} RecurraType;

// Packed weights, which never change.
typedef struct RecurraModel RecurraModel;

// The memory to run a model, and whatever its feedback carries from run to run.
typedef struct RecurraSession RecurraSession;

// The state of some independent rows, such as the channels of a recording, and the memory to advance it.
typedef struct RecurraStream RecurraStream;

// One kind of tensor, for every layer and direction end to end. A length of 0 leaves it out.
typedef struct RecurraFloats {
  // The values, in row-major order.
  const float *data;
  // How many there are.
  size_t length;
} RecurraFloats;

// A stack of recurrent layers. Zeros are the defaults of all that is optional.
typedef struct RecurraLayer {
  // "lstm", "gru" (reset before the product), "gru-lbr" (PyTorch's), "augru", "augru-lbr", "rnn-tanh", "rnn-relu" or
  // "rnn-sigmoid".
  const char *cell;
  // Whose layout the weights have: "pytorch", "onnx", "keras", "onednn", "paddle", "megengine" or "openvino".
  const char *convention;
  // Optional: "forward", "reverse", or both ways with the outputs joined by "concat" or "sum".
  const char *direction;
  // Optional, as in RecurraOptions.
  const char *dtype;
  // The values in a step of input, or 0 if the input is already multiplied by its weights, as in Paddle.
  size_t input_size;
  // The units in a layer.
  size_t hidden_size;
  // Optional: the number of layers.
  size_t layers;
  // Optional: the size that an LSTM projects its output to.
  size_t projection_size;
  // Whether an LSTM has peepholes.
  bool peepholes;
  // The weights of the input.
  struct RecurraFloats input_weights;
  // The weights of the state.
  struct RecurraFloats recurrent_weights;
  // Optional: the input bias, or the one tensor that holds all the biases.
  struct RecurraFloats bias;
  // Optional: the recurrent bias, where it is a tensor of its own.
  struct RecurraFloats recurrent_bias;
  // The peepholes, where they are a tensor of their own.
  struct RecurraFloats peephole_weights;
  // The weights of the projection, if there is one.
  struct RecurraFloats projection_weights;
  // Zeros: room for later options.
  size_t reserved[16];
} RecurraLayer;

// How to load a file. Zeros are the defaults. A load that needs one of these fails, with a message that names it.
typedef struct RecurraOptions {
  // Optional: "f32", "f16", "bf32", "bf16", "bf16-cell" or "int8".
  const char *dtype;
  // Optional: runs one recurrent stack alone, by the start of its keys in a checkpoint or by its name in a graph.
  const char *prefix;
  // A state dict's plain RNN was built with ReLU, which it does not record.
  bool relu;
  // Optional: for a Keras file of weights alone, the text of the model's `to_json()`.
  const char *architecture;
  // Optional: without that, how its recurrent layer was built: "defaults", or such as "activation=relu".
  const char *keras_options;
  // Optional: the back end to follow where Keras 3's differ: "tensorflow", "jax", "torch" or "numpy".
  const char *keras_backend;
  // Optional: the version of Keras to follow where they differ, such as "3.10".
  const char *keras_version;
  // A state dict's plain RNN was built with tanh, which is PyTorch's default.
  bool tanh;
  // A state dict's stack takes and gives its rows first in a session.
  bool batch_first;
  // Zeros: room for later options.
  size_t reserved[3];
} RecurraOptions;

// What is known of an array before there is one: an input, an output, or one row of a stream's state.
typedef struct RecurraPort {
  // The model's name for it.
  const char *name;
  // A RecurraType.
  uint32_t element_type;
  // The size of each axis, or -1 where a run chooses it. It is null if even the number of axes is open.
  const ptrdiff_t *shape;
  // The number of axes.
  size_t rank;
  // Whether a run must be given it.
  bool required;
} RecurraPort;

// An output that becomes an input of the next run. That input starts as zeros.
typedef struct RecurraFeedback {
  // The name of the output.
  const char *output;
  // The name of the input.
  const char *input;
} RecurraFeedback;

// An array for a run to read.
typedef struct RecurraInput {
  // The model's name for it.
  const char *name;
  // A RecurraType.
  uint32_t element_type;
  // The size of each axis.
  const size_t *shape;
  // The number of axes, which is 0 for a scalar.
  size_t rank;
  // The values, in row-major order.
  const void *data;
  // How many there are.
  size_t length;
} RecurraInput;

// An array for a run to write.
typedef struct RecurraOutput {
  // The model's name for it.
  const char *name;
  // A RecurraType.
  uint32_t element_type;
  // Where its values go, in row-major order. It may be the memory of an input.
  void *data;
  // How many there are.
  size_t length;
} RecurraOutput;

// An input that has one number for all its values, such as Silero VAD's "sr".
typedef struct RecurraConstant {
  // The number.
  double value;
  // The name of the input.
  const char *input;
} RecurraConstant;

// How to open a stream. Zeros are the defaults.
typedef struct RecurraStreamOptions {
  // Optional: the host's sample rate in hertz. The stream resamples its input to the model's, and any audio output
  // back.
  double sample_rate;
  // Optional: the model's own rate, in place of that of its file. An "sr" constant must agree with it.
  double model_rate;
  // Optional: the independent sequences, such as channels.
  size_t rows;
  // Optional: the most threads that it uses. With more than one it is not real-time safe.
  size_t threads;
  // Optional: cuts the input into frames of so many steps, and runs the model on each. With feedback or constants
  // the default is 1, where each step is all of the model's main input.
  size_t window;
  // Optional: starts a frame every so many steps. The default is the window.
  size_t hop;
  // Optional: what each frame hands to the next.
  const struct RecurraFeedback *feedback;
  // How many of those there are.
  size_t feedback_count;
  // Optional: the model's other inputs.
  const struct RecurraConstant *constants;
  // How many of those there are.
  size_t constant_count;
  // Zeros: room for later options.
  size_t reserved[8];
} RecurraStreamOptions;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The version of the library, such as "0.1.0".
const char *recurra_version(void);

// Packs a copy of the weights. The model's inputs are "input" [T, N, I], an AUGRU's "attention" [T, N], and the
// optional "h_0", "c_0" and "lengths". Its outputs are "output", "h_n" and an LSTM's "c_n".
enum RecurraStatus recurra_model_from_layer(const struct RecurraLayer *layer, struct RecurraModel **model);

// Loads a model file of any format. `options` is optional.
enum RecurraStatus recurra_model_open(const char *path,
                                      const struct RecurraOptions *options,
                                      struct RecurraModel **model);

// Loads the contents of a model file, which are not needed afterwards. `options` is optional.
enum RecurraStatus recurra_model_from_bytes(const void *bytes,
                                            size_t length,
                                            const struct RecurraOptions *options,
                                            struct RecurraModel **model);

// The rate that it runs at, in hertz, or 0 if its file does not say and its format has no usual one.
double recurra_model_sample_rate(const struct RecurraModel *model);

// What the user should know about the load, such as tensors that are not run: a line for each, or "". Like all that
// describes a model below, it lasts as long as the model.
const char *recurra_model_warnings(const struct RecurraModel *model);

// Its file's format, such as "onnx" or "nam".
const char *recurra_model_format(const struct RecurraModel *model);

// Whether it models an amplifier or a pedal: its first input is audio, and any others are knobs.
bool recurra_model_is_amp(const struct RecurraModel *model);

// An input's name, type and shape, or null after the last.
const struct RecurraPort *recurra_model_input(const struct RecurraModel *model, size_t index);

// The name of an input, or null after the last.
const char *recurra_model_input_name(const struct RecurraModel *model, size_t index);

// An output's name, type and shape, or null after the last.
const struct RecurraPort *recurra_model_output(const struct RecurraModel *model, size_t index);

// The name of an output, or null after the last.
const char *recurra_model_output_name(const struct RecurraModel *model, size_t index);

// What its file says under this key, such as a .nam file's "loudness", or null. A value that is not text there is
// JSON.
const char *recurra_model_metadata(const struct RecurraModel *model, const char *key);

// A key of its metadata, or null after the last.
const char *recurra_model_metadata_key(const struct RecurraModel *model, size_t index);

// Frees a model. Its streams and sessions keep the weights that they need.
void recurra_model_free(struct RecurraModel *model);

// Creates a session that uses at most `threads` threads, or one for 0. With feedback, it streams any model.
enum RecurraStatus recurra_session_new(const struct RecurraModel *model,
                                       size_t threads,
                                       const struct RecurraFeedback *feedback,
                                       size_t feedback_count,
                                       struct RecurraSession **session);

// Runs the model, and writes the outputs that are listed. An output's size is known only after the run, so an error
// about one comes when feedback has advanced, and gives the right shape. If you cannot know it, use
// recurra_session_result.
//
// On one thread and with up to 64 inputs, it is real-time safe once two runs have had inputs of the same shapes.
enum RecurraStatus recurra_session_run(struct RecurraSession *session,
                                       const struct RecurraInput *inputs,
                                       size_t input_count,
                                       const struct RecurraOutput *outputs,
                                       size_t output_count);

// An output of the last run, with its shape, or null after the last output. It lasts until the session is next run,
// reset or freed, so copy it before you give it to the same session as an input.
const struct RecurraInput *recurra_session_result(const struct RecurraSession *session, size_t index);

// Forgets what feedback has carried. It is real-time safe.
enum RecurraStatus recurra_session_reset(struct RecurraSession *session);

// Frees a session.
void recurra_session_free(struct RecurraSession *session);

// Sets `length` to the bytes of the stream's state. If `bytes` is not null, it must have room for that many in
// `capacity`, and gets them.
enum RecurraStatus recurra_stream_save(const struct RecurraStream *stream,
                                       uint8_t *bytes,
                                       size_t capacity,
                                       size_t *length);

// Continues from the bytes that a stream of the same model and number of rows saved.
enum RecurraStatus recurra_stream_restore(struct RecurraStream *stream, const uint8_t *bytes, size_t length);

// As recurra_stream_save, for one row.
enum RecurraStatus recurra_stream_save_row(const struct RecurraStream *stream,
                                           size_t row,
                                           uint8_t *bytes,
                                           size_t capacity,
                                           size_t *length);

// Has `row` continue from row `source` of the bytes that any stream of the same model and sample rate saved. If it
// saved one row, that is row 0.
enum RecurraStatus recurra_stream_restore_row(struct RecurraStream *stream,
                                              size_t row,
                                              const uint8_t *bytes,
                                              size_t length,
                                              size_t source);

// The name, type and shape of an array of one row's state, or null after the last. It lasts as long as the stream.
const struct RecurraPort *recurra_stream_state(const struct RecurraStream *stream, size_t index);

// Copies out the listed arrays of a row's state.
enum RecurraStatus recurra_stream_get_state(const struct RecurraStream *stream,
                                            size_t row,
                                            const struct RecurraOutput *arrays,
                                            size_t count);

// Replaces the listed arrays of a row's state. The others stay as they are.
enum RecurraStatus recurra_stream_set_state(struct RecurraStream *stream,
                                            size_t row,
                                            const struct RecurraInput *arrays,
                                            size_t count);

// Why the last call that failed on this thread did so, or "". It is valid until the next one fails.
const char *recurra_error_message(void);

// Creates a stream of `rows` rows, for any model that is causal along time, or whose packed file stores its frames.
enum RecurraStatus recurra_stream_new(const struct RecurraModel *model, size_t rows, struct RecurraStream **stream);

// Creates another stream that goes on from where `stream` is.
enum RecurraStatus recurra_stream_copy(const struct RecurraStream *stream, struct RecurraStream **copy);

// Its rows, or 0 for null.
size_t recurra_stream_rows(const struct RecurraStream *stream);

// The values that a row takes at each step, or 0 for null. In an amp model the first is audio, and the rest are knobs.
size_t recurra_stream_input_size(const struct RecurraStream *stream);

// The values that a row gives at each step, or 0 for null.
size_t recurra_stream_output_size(const struct RecurraStream *stream);

// The steps that `row` gives for its next `steps` steps of input, or 0 for null or a row that there is not. They are
// as many, unless the model has strides or frames, or gives only its last step.
size_t recurra_stream_output_steps(const struct RecurraStream *stream, size_t row, size_t steps);

// Sets the steps that it gives, and the steps of input that it gives them for. Both are 0 if it gives only a last
// step.
enum RecurraStatus recurra_stream_rate(const struct RecurraStream *stream, size_t *steps, size_t *inputs);

// The steps by which the output lags, as the model or a resampler looks ahead, or 0 for null. That is the latency to
// report to a host. The output begins with so many steps of zeros.
size_t recurra_stream_delay(const struct RecurraStream *stream);

// The steps of input that a resampler holds back, or 0 for null. A result that is not audio comes so much later than
// its rate says. For audio, the delay includes them.
size_t recurra_stream_input_delay(const struct RecurraStream *stream);

// Advances by any number of steps, from [steps, rows, input size] to [steps, rows, output size]. Lengths count floats.
// The output may be the input itself, but must not overlap it otherwise.
//
// On one thread it is real-time safe: a call that succeeds allocates nothing, locks nothing and makes no system call.
// One that fails changes nothing.
enum RecurraStatus recurra_stream_run(struct RecurraStream *stream,
                                      const float *input,
                                      size_t input_length,
                                      float *output,
                                      size_t output_length);

// Returns every row to the model's initial state. It is real-time safe.
enum RecurraStatus recurra_stream_reset(struct RecurraStream *stream);

// Returns one row to the model's initial state. It is real-time safe.
enum RecurraStatus recurra_stream_reset_row(struct RecurraStream *stream, size_t row);

// As recurra_stream_run, for only these `count` rows, in this order. The output must not overlap the input.
enum RecurraStatus recurra_stream_run_rows(struct RecurraStream *stream,
                                           const size_t *rows,
                                           size_t count,
                                           const float *input,
                                           size_t input_length,
                                           float *output,
                                           size_t output_length);

// Sets `length` to the values that the model still owes at the end of its input. If `output` is not null, it must have
// room for that many in `capacity`: it gets them, and the stream starts again.
enum RecurraStatus recurra_stream_finish(struct RecurraStream *stream, float *output, size_t capacity, size_t *length);

// Frees a stream.
void recurra_stream_free(struct RecurraStream *stream);

// As recurra_stream_new, with options.
enum RecurraStatus recurra_stream_open(const struct RecurraModel *model,
                                       const struct RecurraStreamOptions *options,
                                       struct RecurraStream **stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RECURRA_H */
