/* RFC 4180, but for its line ends. A picture's classes share a row, and each box has its own. */
#include "common/text.h"
#include "formats/findings.h"

#include <inttypes.h>
#include <string.h>

/* A spreadsheet computes a cell that starts like a formula, quoted or not, unless an apostrophe comes first. Of the
 * control characters only tabs and line feeds stay, since the table may go to a terminal. */
static void write_text(FILE *stream, const char *text) {
    char first = text[strspn(text, " ")];
    bool is_risky = first && strchr("=+-@\t\r\n", first), is_quoted = is_risky || text[strcspn(text, ",;\"\t\n")];
    fprintf(stream, "%s%s", is_quoted ? "\"" : "", is_risky ? "'" : "");
    for (size_t size; *text; text += size) {
        uint32_t code = decode_character(text, &size);
        bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029;
        if (is_control && !strchr("\t\n", *text)) {
            fputc('?', stream);
        } else {
            fprintf(stream, "%s%.*s", *text == '"' ? "\"" : "", (int)size, text);
        }
    }
    fputs(is_quoted ? "\"" : "", stream);
}

static void write_row(FILE *stream, const findings *all, size_t frame, const dia_finding *first, size_t count,
                      size_t room) {
    write_text(stream, all->file);
    if (all->is_video)
        fprintf(stream, ",%zu", frame);
    for (const dia_finding *finding = first; finding < first + count; finding++) {
        fprintf(stream, ",%" PRId64 ",", finding->class_number);
        write_text(stream, finding->name);
        fprintf(stream, ",%.6f", finding->score);
        for (int i = 0; all->are_boxes && i < 4; i++)
            fprintf(stream, ",%.2f", finding->box[i]);
    }
    for (; count < room; count++)
        fputs(",,,", stream);
    fputc('\n', stream);
}

static bool write_csv(FILE *stream, const media *item, dia_error *error) {
    (void)error;
    const findings *all = item->findings;
    fprintf(stream, "file%s,class,name,score%s", all->is_video ? ",frame" : "",
            all->are_boxes ? ",left,top,right,bottom" : "");
    for (size_t rank = 2; !all->are_boxes && rank <= all->ranks; rank++)
        fprintf(stream, ",class_%zu,name_%zu,score_%zu", rank, rank, rank);
    fputc('\n', stream);
    for (size_t frame = 0; frame < all->frame_count; frame++) {
        const found_in_frame *found = &all->frames[frame];
        if (!all->are_boxes)
            write_row(stream, all, frame, found->findings, found->count, all->ranks);
        for (size_t i = 0; all->are_boxes && i < found->count; i++)
            write_row(stream, all, frame, &found->findings[i], 1, 1);
    }
    return true;
}

const file_format csv_format = {"CSV", {"csv"}, MEDIA_FINDINGS, .write = write_csv};
REGISTER_FORMAT(csv_format)
