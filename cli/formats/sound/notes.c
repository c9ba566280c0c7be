#include "formats/sound/notes.h"

#include "common/message.h"

#include <stdlib.h>
#include <string.h>

static const sample_format sample_formats[] = {
    {"16", SF_FORMAT_PCM_16, 16, false, DIA_F32},  {"8", SF_FORMAT_PCM_U8, 8, false, DIA_F32},
    {"24", SF_FORMAT_PCM_24, 24, false, DIA_F32},  {"32", SF_FORMAT_PCM_32, 32, false, DIA_F64},
    {"float", SF_FORMAT_FLOAT, 32, true, DIA_F32}, {"double", SF_FORMAT_DOUBLE, 64, true, DIA_F64},
};

const sample_format *sample_format_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(sample_formats); i++)
        if (strcmp(name, sample_formats[i].name) == 0)
            return &sample_formats[i];
    return NULL;
}

const sample_format *sample_format_of(int subtype) {
    for (size_t i = 0; i < COUNT_OF(sample_formats); i++)
        if (sample_formats[i].subtype == (subtype == SF_FORMAT_PCM_S8 ? SF_FORMAT_PCM_U8 : subtype))
            return &sample_formats[i];
    return sample_formats;
}

static char *copy_tag(const char *text) {
    return text ? checked(strdup(text)) : NULL;
}

sound_notes *read_sound_notes(SNDFILE *file, int channels) {
    sound_notes *notes = checked(calloc(1, sizeof *notes));
    notes->is_ambisonic = sf_command(file, SFC_WAVEX_GET_AMBISONIC, NULL, 0) == SF_AMBISONIC_B_FORMAT;
    if (notes->is_ambisonic || (channels <= MOST_SPEAKERS && sf_command(file, SFC_GET_CHANNEL_MAP_INFO, notes->speakers,
                                                                        channels * (int)sizeof(int))))
        notes->channels = channels;
    for (int tag = SF_STR_FIRST; tag <= SF_STR_LAST; tag++)
        notes->tags[tag] = copy_tag(sf_get_string(file, tag));
    return notes;
}

bytes carried_by(const media *item) {
    return item->sound_notes && item->sound_notes->home == item->format ? item->sound_notes->carried : (bytes){0};
}

/* As strictly as libFLAC, whose refusal libsndfile does not survive. */
static bool is_utf8(const unsigned char *text) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    while (*text) {
        int more = *text < 0x80 ? 0 : *text < 0xE0 ? 1 : *text < 0xF0 ? 2 : 3;
        if (more && (*text < 0xC0 || *text > 0xF4))
            return false;
        uint32_t code = *text++ & (more ? 0x3FU >> more : 0x7FU);
        for (int i = 0; i < more; i++, text++) {
            if ((*text & 0xC0) != 0x80)
                return false;
            code = code << 6 | (*text & 0x3FU);
        }
        if (code < least[more] || code > 0x10FFFF || code >> 11 == 0xD800 >> 11 || code >> 1 == 0xFFFE >> 1)
            return false;
    }
    return true;
}

char *tag_as_utf8(const char *text) {
    const unsigned char *next = (const unsigned char *)text;
    if (is_utf8(next))
        return copy_tag(text);
    char *copy = checked(calloc(2 * strlen(text) + 1, 1));
    for (char *end = copy; *next; next++) {
        if (*next >= 0x80)
            *end++ = (char)(0xC0 | *next >> 6);
        *end++ = (char)(*next >= 0x80 ? *next & 0xBF : *next);
    }
    return copy;
}

sound_notes *sound_notes_copy(const sound_notes *notes) {
    if (!notes)
        return NULL;
    sound_notes *copy = checked(malloc(sizeof *copy));
    *copy = *notes;
    for (int tag = SF_STR_FIRST; tag <= SF_STR_LAST; tag++)
        copy->tags[tag] = copy_tag(notes->tags[tag]);
    copy->carried = notes->carried.size ? copy_bytes(notes->carried) : (bytes){0};
    return copy;
}

void sound_notes_free(sound_notes *notes) {
    for (int tag = SF_STR_FIRST; notes && tag <= SF_STR_LAST; tag++)
        free(notes->tags[tag]);
    if (notes)
        free(notes->carried.data);
    free(notes);
}
