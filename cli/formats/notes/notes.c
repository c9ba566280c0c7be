#include "formats/notes/notes.h"

#include "common/message.h"
#include "formats/notes/exif.h"
#include "formats/notes/profile.h"
#include "formats/notes/xmp.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

picture_notes *picture_notes_new(void) {
    return checked(calloc(1, sizeof(picture_notes)));
}

void picture_notes_free(picture_notes *notes) {
    if (!notes)
        return;
    for (size_t i = 0; i < notes->text_count; i++) {
        free(notes->texts[i].keyword);
        free(notes->texts[i].text);
        free(notes->texts[i].language);
        free(notes->texts[i].translated_keyword);
    }
    for (int i = 0; i < COLOR_CHUNKS; i++)
        free(notes->color[i].data);
    free(notes->texts);
    free(notes->profile.data);
    free(notes->exif.data);
    free(notes->xmp.data);
    free(notes->xmp_extension.data);
    free(notes->resources.data);
    free(notes->no_data.data);
    free(notes->video_header.data);
    world_place_free(&notes->place);
    free(notes);
}

static char *copy_text(const char *text) {
    return text ? checked(strdup(text)) : NULL;
}

void add_text(picture_notes *notes, text_note text) {
    notes->texts = resize_array(notes->texts, notes->text_count + 1, sizeof text);
    notes->texts[notes->text_count++] = (text_note){copy_text(text.keyword), copy_text(text.text),
                                                    copy_text(text.language), copy_text(text.translated_keyword)};
}

/* Latin-1 is all but never well-formed UTF-8. */
static bool has_multibyte_characters(const char *text) {
    bool has_any = false;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        unsigned char lead = *at++;
        if (lead >= 0x80 && (lead < 0xC2 || lead > 0xF4))
            return false;
        for (int more = (lead >= 0xC2) + (lead >= 0xE0) + (lead >= 0xF0); more > 0; more--)
            if ((*at++ & 0xC0) != 0x80)
                return false;
        has_any = has_any || lead >= 0x80;
    }
    return has_any;
}

void add_comment(picture_notes *notes, const char *text) {
    char *language = has_multibyte_characters(text) ? "" : NULL;
    add_text(notes, (text_note){COMMENT_KEYWORD, (char *)text, language, language});
}

char *text_as_comment(const text_note *note) {
    bool is_comment = strcasecmp(note->keyword, COMMENT_KEYWORD) == 0;
    return format_text("%s%s%s", is_comment ? "" : note->keyword, is_comment ? "" : ": ", note->text);
}

static bool is_whole(double number) {
    return fabs(number - rint(number)) < 0.02;
}

bool is_whole_in_centimetres(double density) {
    return !is_whole(density * METRES_PER_INCH) && is_whole(density * 0.01);
}

int orientation_of(const picture_notes *notes) {
    long orientation = notes->orientation ? notes->orientation : exif_orientation(notes->exif);
    if (!orientation)
        orientation = xmp_orientation(notes->xmp);
    return orientation >= 1 && orientation <= 8 ? (int)orientation : 1;
}

/* Each is "8BIM", a number, a counted name and counted data; the last two are padded to an even size. */
static size_t resource_size(bytes rest) {
    size_t head = rest.size > 6 ? 6 + (rest.data[6] + 2u) / 2 * 2 + 4 : SIZE_MAX;
    if (head > rest.size)
        return rest.size;
    uint64_t size = head + ((uint64_t)big_endian(rest.data + head - 4, 4) + 1) / 2 * 2;
    return size < rest.size ? (size_t)size : rest.size;
}

static bytes lasting_resources(bytes rest) {
    /* Two kinds of thumbnail, slices in pixels, and second copies of the profile, EXIF and XMP. */
    static const uint32_t stale[] = {0x0409, 0x040C, 0x041A, 0x040F, 0x0422, 0x0423, 0x0424};
    bytes kept = {0};
    for (size_t size; (size = resource_size(rest)); rest = bytes_from(rest, size)) {
        bool is_stale = false;
        for (size_t i = 0; size > 6 && i < COUNT_OF(stale); i++)
            is_stale = is_stale || big_endian(rest.data + 4, 2) == stale[i];
        if (!is_stale)
            append_bytes(&kept, rest.data, size);
    }
    return kept;
}

picture_notes *notes_for_result(const picture_notes *source, int64_t width, int64_t height, bool is_grey) {
    picture_notes *notes = picture_notes_new();
    bool is_transposed = orientation_of(source) >= 5;
    notes->profile = fitting_profile(source->profile, is_grey);
    for (int i = 0; i < COLOR_CHUNKS; i++)
        notes->color[i] = copy_bytes(source->color[i]);
    notes->exif = exif_for_result(source->exif, width, height, is_transposed);
    /* An extension cannot be edited, since the packet names it by its digest. */
    bool is_joined = xmp_holds_pictures(source->xmp_extension);
    bytes xmp = is_joined ? xmp_joined(source->xmp, source->xmp_extension) : copy_bytes(source->xmp);
    notes->xmp = xmp_for_result(xmp, width, height);
    notes->xmp_extension = is_joined ? (bytes){0} : copy_bytes(source->xmp_extension);
    free(xmp.data);
    notes->resources = lasting_resources(source->resources);
    for (size_t i = 0; i < source->text_count; i++)
        add_text(notes, source->texts[i]);
    notes->has_unit = source->has_unit;
    for (int axis = 0; axis < 2; axis++)
        notes->density[axis] = source->density[axis ^ is_transposed];
    if (!notes->has_unit)
        notes->has_unit = exif_density(notes->exif, notes->density);
    return notes;
}
