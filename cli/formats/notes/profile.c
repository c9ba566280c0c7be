#include "formats/notes/profile.h"

#include "common/message.h"

#include <lcms2.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Offsets in a profile's header. */
enum { SPACE_OFFSET = 16, DATE_OFFSET = 24 };

typedef struct gamut {
    cmsCIExyY white;
    cmsCIExyYTRIPLE primaries;
} gamut;

static const gamut srgb = {{0.3127, 0.3290, 1}, {{0.64, 0.33, 1}, {0.30, 0.60, 1}, {0.15, 0.06, 1}}};

/* Closes the profile, which may be NULL. Its date is fixed, so that a run gives the same bytes each time. */
static bytes saved(cmsHPROFILE profile) {
    static const unsigned char date[12] = {2000 >> 8, 2000 & 255, 0, 1, 0, 1};
    cmsUInt32Number size = 0;
    bytes result = {0};
    if (profile && cmsSaveProfileToMem(profile, NULL, &size)) {
        result = (bytes){checked(calloc(size, 1)), size};
        cmsSaveProfileToMem(profile, result.data, &size);
        memcpy(result.data + DATE_OFFSET, date, sizeof date);
    }
    cmsCloseProfile(profile);
    return result;
}

/* Frees the curve. */
static bytes profile_with(const gamut *colors, cmsToneCurve *curve, bool is_grey) {
    cmsToneCurve *curves[3] = {checked(curve), curve, curve};
    bytes result = saved(is_grey ? cmsCreateGrayProfile(cmsD50_xyY(), curve)
                                 : cmsCreateRGBProfile(&colors->white, &colors->primaries, curves));
    cmsFreeToneCurve(curve);
    return result;
}

/* NULL if the profile is damaged, or is not of the format's channels. */
static cmsHTRANSFORM transform_from(bytes profile, cmsUInt32Number format, cmsHPROFILE target,
                                    cmsUInt32Number target_format, cmsUInt32Number intent) {
    cmsHPROFILE source = profile.size ? cmsOpenProfileFromMem(profile.data, (cmsUInt32Number)profile.size) : NULL;
    cmsHTRANSFORM transform = source ? cmsCreateTransform(source, format, target, target_format, intent, 0) : NULL;
    cmsCloseProfile(source);
    return transform;
}

/* The luminance of each level of grey, or NULL. */
static cmsToneCurve *neutral_curve(bytes profile, bool is_grey) {
    enum { LEVELS = 1024 };
    cmsHPROFILE xyz = checked(cmsCreateXYZProfile());
    cmsHTRANSFORM transform = transform_from(profile, is_grey ? TYPE_GRAY_DBL : TYPE_RGB_DBL, xyz, TYPE_XYZ_DBL,
                                             INTENT_RELATIVE_COLORIMETRIC);
    cmsCloseProfile(xyz);
    if (!transform)
        return NULL;
    cmsUInt16Number luminances[LEVELS];
    for (int i = 0; i < LEVELS; i++) {
        double level = i / (LEVELS - 1.0);
        cmsCIEXYZ light;
        cmsDoTransform(transform, (double[]){level, level, level}, &light, 1);
        luminances[i] = (cmsUInt16Number)lrint(fmin(fmax(light.Y, 0), 1) * UINT16_MAX);
    }
    cmsDeleteTransform(transform);
    return cmsBuildTabulatedToneCurve16(NULL, LEVELS, luminances);
}

bytes fitting_profile(bytes profile, bool is_grey) {
    if (has_signature(profile, SPACE_OFFSET, "CMYK"))
        return (bytes){0};
    if (!has_signature(profile, SPACE_OFFSET, is_grey ? "RGB " : "GRAY"))
        return copy_bytes(profile);
    cmsToneCurve *curve = neutral_curve(profile, !is_grey);
    return curve ? profile_with(&srgb, curve, is_grey) : (bytes){0};
}

static cmsToneCurve *srgb_curve(void) {
    return cmsBuildParametricToneCurve(NULL, 4, (double[]){2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045});
}

/* The numbers are those of ITU-T H.273. NULL for those, such as HDR's, that a plain profile cannot stand for. */
static const gamut *coded_gamut(int code) {
    static const gamut bt2020 = {{0.3127, 0.3290, 1}, {{0.708, 0.292, 1}, {0.170, 0.797, 1}, {0.131, 0.046, 1}}};
    static const gamut display_p3 = {{0.3127, 0.3290, 1}, {{0.68, 0.32, 1}, {0.265, 0.69, 1}, {0.15, 0.06, 1}}};
    return code == 1 ? &srgb : code == 9 ? &bt2020 : code == 12 ? &display_p3 : NULL;
}

static cmsToneCurve *coded_curve(int code) {
    if (code == 1 || code == 6 || code == 14 || code == 15) /* BT.709's, which BT.1886 shows so. */
        return cmsBuildGamma(NULL, 2.4);
    if (code == 4 || code == 5 || code == 8)
        return cmsBuildGamma(NULL, code == 4 ? 2.2 : code == 5 ? 2.8 : 1);
    return code == 13 ? srgb_curve() : NULL;
}

static bytes profile_from_code_points(bytes code, bool is_grey) {
    const gamut *colors = code.data[3] == 1 ? coded_gamut(code.data[0]) : NULL; /* Only full range. */
    cmsToneCurve *curve = colors ? coded_curve(code.data[1]) : NULL;
    return curve ? profile_with(colors, curve, is_grey) : (bytes){0};
}

static double png_number(bytes chunk, size_t index) {
    return big_endian(chunk.data + 4 * index, 4) / 1e5;
}

/* Many programs state sRGB by a gamma of 1/2.2 and its primaries, and that needs no profile. */
static bytes profile_from_gamma(bytes gamma, bytes chromaticities, bool is_grey) {
    gamut colors = srgb;
    cmsCIExyY *points[] = {&colors.white, &colors.primaries.Red, &colors.primaries.Green, &colors.primaries.Blue};
    double exponent = gamma.size == 4 && png_number(gamma, 0) > 0 ? 1 / png_number(gamma, 0) : 0;
    bool is_srgb = !exponent || fabs(exponent - 2.2) < 0.01;
    for (size_t i = 0; chromaticities.size == 32 && i < COUNT_OF(points); i++) {
        cmsCIExyY point = {png_number(chromaticities, 2 * i), png_number(chromaticities, 2 * i + 1), 1};
        is_srgb = is_srgb && hypot(point.x - points[i]->x, point.y - points[i]->y) < 0.002;
        if (point.y > 0)
            *points[i] = point;
    }
    return is_srgb ? (bytes){0}
                   : profile_with(&colors, exponent ? cmsBuildGamma(NULL, exponent) : srgb_curve(), is_grey);
}

bool profile_alone(const picture_notes *notes, bool is_grey, bytes *profile, dia_error *error) {
    const bytes *color = notes->color;
    /* Beside cICP, a profile is there for readers that know no better. */
    *profile = fitting_profile(notes->profile, is_grey);
    if (!profile->size && color[CODE_POINTS].size == 4) {
        *profile = profile_from_code_points(color[CODE_POINTS], is_grey);
        return profile->size ||
               fail(error, "no profile can describe the HDR or video colours of this picture: write a PNG");
    }
    if (!profile->size && !color[SRGB_INTENT].size)
        *profile = profile_from_gamma(color[GAMMA], color[CHROMATICITIES], is_grey);
    return true;
}

/* Without a profile, each colour is its ink's value times black's. */
void inks_to_rgb(dia_tensor *picture, bytes *profile) {
    cmsHPROFILE target = checked(cmsCreate_sRGBProfile());
    cmsHTRANSFORM transform = transform_from(*profile, TYPE_CMYK_8_REV, target, TYPE_RGBA_8, INTENT_PERCEPTUAL);
    for (int64_t y = 0; y < picture->shape[0]; y++) {
        uint8_t *row = (uint8_t *)picture->data + y * picture->strides[0];
        if (transform)
            cmsDoTransform(transform, row, row, (cmsUInt32Number)picture->shape[1]);
        for (uint8_t *pixel = row; !transform && pixel < row + picture->strides[0]; pixel += 4)
            for (int c = 0; c < 3; c++)
                pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
    }
    picture->shape[2] = 3;
    if (transform) {
        cmsDeleteTransform(transform);
        free(profile->data);
        *profile = saved(target);
    } else {
        cmsCloseProfile(target);
    }
}
