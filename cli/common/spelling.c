#include "common/spelling.h"

#include "common/message.h"

#include <ctype.h>
#include <string.h>

/* These differ only in their dashes. */
static const char ALIKE[] =
    " accumulate background batch_size bgr boxes brightness confidence crop denormalize depth ema fit flip frame "
    "free_shapes iou labels linear logits loss luma mask_values max_file_bytes max_folding_work max_memory max_nesting "
    "max_nodes max_plan_bytes max_rank mean min_snr model_rate momentum noise optimizer out_offset out_scale overlap "
    "palette patience precision scale seed std stft stretch tile top turns weight_decay zoom ";

static const char *const RENAMED[][2] = {{"class_number", "--class"},
                                         {"clip_norm", "--clip"},
                                         {"degradation", "--degrade"},
                                         {"dia_image_session_request", "-o"},
                                         {"dia_model_set_classes", "--classes"},
                                         {"dia_session_run", "-o FILE.npy"},
                                         {"DIA_FORM_VALUES", "-o FILE.npy"},
                                         {"DIA_SOUND_VALUES", "-o FILE.npy"},
                                         {"ignored_label", "--ignore-label"},
                                         {"input_size", "--size"},
                                         {"learning_rate", "--lr"},
                                         {"normalises", "--normalise"},
                                         {"output_rate", "--sample-rate"},
                                         {"oversampling", "--oversample"},
                                         {"repeats", "--repeat"},
                                         {"rotation", "--rotate"},
                                         {"states", "--state"},
                                         {"validation_count", "--validation"},
                                         {"warmup_steps", "--warmup"}};

static void add(spelled *self, const char *text, size_t length) {
    size_t used = strlen(self->text);
    snprintf(self->text + used, sizeof self->text - used, "%.*s", (int)length, text);
}

/* As the command writes a word: in lower case, with dashes. */
static void add_word(spelled *self, const char *word, size_t length) {
    for (size_t i = 0; i < length; i++)
        add(self, &(char){(char)(word[i] == '_' ? '-' : tolower((unsigned char)word[i]))}, 1);
}

static bool add_name(spelled *self, const char *name, size_t length) {
    for (size_t i = 0; i < COUNT_OF(RENAMED); i++)
        if (strlen(RENAMED[i][0]) == length && strncmp(RENAMED[i][0], name, length) == 0) {
            add(self, RENAMED[i][1], strlen(RENAMED[i][1]));
            return true;
        }
    char word[40];
    snprintf(word, sizeof word, " %.*s ", (int)length, name);
    add(self, "--", 2);
    add_word(self, name, length);
    return strstr(ALIKE, word) != NULL;
}

/* A switch has no value, and a constant such as DIA_FIT_PAD is its last word. */
static void add_value(spelled *self, const char *value, const char *end) {
    if (end - value == 4 && strncmp(value, "true", 4) == 0)
        return;
    add(self, " ", 1);
    if (strncmp(value, "DIA_", 4) == 0) {
        for (value = end; value[-1] != '_';)
            value--;
        add_word(self, value, (size_t)(end - value));
        return;
    }
    for (; value < end; value++)
        add(self, value, *value != '"' && *value != ')');
}

/* Takes what lies between two backquotes, and tells whether that was options. */
static bool add_options(spelled *self, const char *next, const char *end) {
    for (;;) {
        const char *comma = strstr(next, ", "), *stop = comma && comma < end ? comma : end;
        const char *after_name = next + strcspn(next, " ,(`");
        if (!add_name(self, next, (size_t)(after_name - next)))
            return false;
        if (*after_name == '(' || strncmp(after_name, " = ", 3) == 0)
            add_value(self, after_name + (*after_name == '(' ? 1 : 3), stop);
        else if (after_name != stop)
            return false;
        if (stop == end)
            return true;
        add(self, " ", 1);
        next = stop + 2;
    }
}

spelled respelled(const char *message) {
    spelled self = {""};
    for (const char *start, *end; (start = strchr(message, '`')) && (end = strchr(start + 1, '`'));) {
        spelled options = {""};
        bool is_known = add_options(&options, start + 1, end);
        add(&self, message, (size_t)(start - message) + !is_known);
        add(&self, options.text, is_known ? strlen(options.text) : 0);
        message = (is_known ? end : start) + 1;
    }
    add(&self, message, strlen(message));
    return self;
}
