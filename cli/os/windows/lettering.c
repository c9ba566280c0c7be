/* GDI finds the fonts and draws the text. */

#include "os/lettering.h"

#include "common/message.h"

#include <stdlib.h>
#include <string.h>
#include <windows.h>

struct fonts {
    HDC context;
};

void fonts_free(fonts *self) {
    if (self)
        DeleteDC(self->context);
    free(self);
}

static dia_tensor *draw(HDC context, const wchar_t *text, int height, dia_error *error) {
    int margin = height / 5, length = (int)wcslen(text);
    SIZE extent = {0};
    uint32_t *pixels;
    bool is_measured = GetTextExtentPoint32W(context, text, length, &extent);
    int width = extent.cx > 0 ? extent.cx + 2 * margin : 1;
    BITMAPINFO form = {{sizeof form.bmiHeader, width, -height, 1, 32, BI_RGB}};
    HBITMAP picture = is_measured ? CreateDIBSection(context, &form, DIB_RGB_COLORS, (void **)&pixels, NULL, 0) : NULL;
    if (!picture) {
        set_error(error, "Windows cannot draw the names: write .json");
        return NULL;
    }
    HGDIOBJ before = SelectObject(context, picture);
    SetTextColor(context, RGB(255, 255, 255));
    SetBkColor(context, RGB(0, 0, 0));
    TextOutW(context, margin, 0, text, length);
    GdiFlush();
    dia_tensor *ink = dia_tensor_new(DIA_U8, 2, (int64_t[]){height, width}, error);
    for (int64_t i = 0; ink && i < (int64_t)height * width; i++)
        ((uint8_t *)ink->data)[i] = (uint8_t)(pixels[i] >> 8);
    DeleteObject(SelectObject(context, before));
    return ink;
}

dia_tensor *letter_text(void *user, const char *text, int height, dia_error *error) {
    fonts **self = user;
    if (!*self) {
        *self = checked(malloc(sizeof **self));
        (*self)->context = checked(CreateCompatibleDC(NULL));
    }
    size_t room = strlen(text) + 1;
    wchar_t *wide = checked(calloc(room, sizeof *wide));
    MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, (int)room);
    LOGFONTW font = {height, .lfCharSet = DEFAULT_CHARSET, .lfQuality = ANTIALIASED_QUALITY,
                     .lfPitchAndFamily = FF_SWISS, .lfFaceName = L"Segoe UI"};
    HGDIOBJ before = SelectObject((*self)->context, checked(CreateFontIndirectW(&font)));
    dia_tensor *ink = draw((*self)->context, wide, height, error);
    DeleteObject(SelectObject((*self)->context, before));
    free(wide);
    return ink;
}
