/* fontconfig finds the fonts, and FreeType draws the text. */

#include "os/lettering.h"

#include "common/message.h"

#include <fontconfig/fontconfig.h>
#include <freetype/freetype.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fonts {
    FcConfig *config;
    FcFontSet *sorted; /* The usual sans-serif first, and then each that adds characters. */
    FT_Library library;
    FT_Face *faces; /* For each of those, once it is needed. */
};

/* The system's fonts, which need not exist, and the one that a self-contained package has beside its bin/. */
static FcConfig *find_fonts(void) {
    FcConfig *config = checked(FcConfigCreate());
    FcConfigParseAndLoad(config, NULL, FcFalse);
    FcConfigBuildFonts(config);
    char program[PATH_MAX], font[PATH_MAX + 64];
    if (realpath("/proc/self/exe", program)) {
        snprintf(font, sizeof font, "%s/../share/diabolo/DejaVuSans.ttf", dirname(program));
        FcConfigAppFontAddFile(config, (const FcChar8 *)font);
    }
    return config;
}

static fonts *open_fonts(void) {
    fonts *self = checked(calloc(1, sizeof *self));
    FcPattern *pattern = checked(FcNameParse((const FcChar8 *)"sans-serif:outline=true"));
    self->config = find_fonts();
    if (FT_Init_FreeType(&self->library) == 0) {
        FcConfigSubstitute(self->config, pattern, FcMatchPattern);
        FcDefaultSubstitute(pattern);
        self->sorted = FcFontSort(self->config, pattern, FcTrue, NULL, &(FcResult){0});
    }
    FcPatternDestroy(pattern);
    self->faces = checked(calloc(self->sorted ? (size_t)self->sorted->nfont + 1 : 1, sizeof(FT_Face)));
    return self;
}

void fonts_free(fonts *self) {
    if (!self)
        return;
    FT_Done_FreeType(self->library);
    if (self->sorted)
        FcFontSetDestroy(self->sorted);
    FcConfigDestroy(self->config);
    FcFini();
    free(self->faces);
    free(self);
}

/* Draws a character in the first font that has it. */
static FT_GlyphSlot find_glyph(fonts *self, FcChar32 character, int size) {
    for (int i = 0; self->sorted && i < self->sorted->nfont; i++) {
        FcPattern *font = self->sorted->fonts[i];
        FcCharSet *characters;
        FcChar8 *path;
        int index;
        if (FcPatternGetCharSet(font, FC_CHARSET, 0, &characters) != FcResultMatch ||
            !FcCharSetHasChar(characters, character) || FcPatternGetString(font, FC_FILE, 0, &path) != FcResultMatch ||
            FcPatternGetInteger(font, FC_INDEX, 0, &index) != FcResultMatch)
            continue;
        if ((self->faces[i] || FT_New_Face(self->library, (const char *)path, index, &self->faces[i]) == 0) &&
            FT_Set_Pixel_Sizes(self->faces[i], 0, (FT_UInt)size) == 0 &&
            FT_Load_Char(self->faces[i], character, FT_LOAD_RENDER | FT_LOAD_NO_BITMAP | FT_LOAD_TARGET_LIGHT) == 0)
            return self->faces[i]->glyph;
    }
    return NULL;
}

static void stamp(const dia_tensor *ink, const FT_Bitmap *glyph, int64_t left, int64_t top) {
    for (int64_t y = top > 0 ? top : 0; y < top + glyph->rows && y < ink->shape[0]; y++)
        for (int64_t x = left > 0 ? left : 0; x < left + glyph->width && x < ink->shape[1]; x++) {
            uint8_t *pixel = (uint8_t *)ink->data + y * ink->shape[1] + x,
                    level = glyph->buffer[(y - top) * glyph->pitch + x - left];
            *pixel = level > *pixel ? level : *pixel;
        }
}

/* Returns the width that the line takes, or 0 if no font can draw it. Without `ink` it only measures. */
static int64_t set_line(fonts *self, const char *text, int height, const dia_tensor *ink) {
    int size = height * 4 / 5, margin = height / 5;
    int64_t pen = margin;
    FcChar32 character;
    for (int step; *text && (step = FcUtf8ToUcs4((const FcChar8 *)text, &character, (int)strlen(text))) > 0;
         text += step) {
        FT_GlyphSlot glyph = find_glyph(self, character, size);
        if (!glyph && !(glyph = find_glyph(self, '?', size)))
            return 0;
        if (ink)
            stamp(ink, &glyph->bitmap, pen + glyph->bitmap_left, size - glyph->bitmap_top);
        pen += glyph->advance.x / 64;
    }
    return pen + margin;
}

dia_tensor *letter_text(void *user, const char *text, int height, dia_error *error) {
    fonts **self = user;
    if (!*self)
        *self = open_fonts();
    int64_t width = set_line(*self, text, height, NULL);
    if (!width) {
        set_error(error,
                  "no font is installed to draw names in: install one, such as fonts-dejavu-core, or write .json");
        return NULL;
    }
    dia_tensor *ink = dia_tensor_new(DIA_U8, 2, (int64_t[]){height, width}, error);
    if (ink)
        set_line(*self, text, height, ink);
    return ink;
}
