// Plays audio through an amp model in blocks, as a plug-in would. Both files hold raw 32-bit floats of one channel.
// Usage: amp MODEL INPUT OUTPUT

#include <recurra.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK = 64 };

static bool succeeded(RecurraStatus status) {
    if (status != RECURRA_STATUS_OK) {
        fprintf(stderr, "error: %s\n", recurra_error_message());
    }
    return status == RECURRA_STATUS_OK;
}

// All allocation happens here, so a plug-in does this outside its audio thread.
static RecurraStream *prepare(const char *path) {
    RecurraModel *model = NULL;
    RecurraStream *stream = NULL;
    if (succeeded(recurra_model_open(path, NULL, &model)) && succeeded(recurra_stream_new(model, 1, &stream))) {
        const char *warnings = recurra_model_warnings(model);
        if (*warnings) {
            fprintf(stderr, "warning: %s\n", warnings);
        }
    }
    recurra_model_free(model);
    return stream;
}

static bool play(RecurraStream *stream, FILE *input, FILE *output) {
    float block[BLOCK];
    for (size_t length; (length = fread(block, sizeof *block, BLOCK, input)) > 0;) {
        // The audio callback: in place, and real-time safe.
        if (!succeeded(recurra_stream_run(stream, block, length, block, length))) {
            return false;
        }
        fwrite(block, sizeof *block, length, output);
    }
    if (ferror(input) || ferror(output) || fflush(output) != 0) {
        perror("error");
        return false;
    }
    return true;
}

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
    }
    return file;
}

int main(int count, char **arguments) {
    if (count != 4) {
        fprintf(stderr, "usage: amp MODEL INPUT OUTPUT\n");
        return 2;
    }
    RecurraStream *stream = prepare(arguments[1]);
    FILE *input = stream ? open_file(arguments[2], "rb") : NULL;
    FILE *output = input ? open_file(arguments[3], "wb") : NULL;
    bool played = output && play(stream, input, output);
    if (output) {
        fclose(output);
    }
    if (input) {
        fclose(input);
    }
    recurra_stream_free(stream);
    return played ? EXIT_SUCCESS : EXIT_FAILURE;
}
