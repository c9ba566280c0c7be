#include "formats/notes/xmp.h"

#include "common/message.h"

#include <inttypes.h>
#include <lcms2_plugin.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

/* The usual prefix, and the namespace. */
#define TIFF "tiff", "http://ns.adobe.com/tiff/1.0/"
#define EXIF "exif", "http://ns.adobe.com/exif/1.0/"
#define CAMERA "GCamera", "http://ns.google.com/photos/1.0/camera/"
#define NOTE_NAMESPACE "http://ns.adobe.com/xmp/note/"

typedef struct property {
    const char *prefix, *uri, *name;
} property;

static const property orientation = {TIFF, "Orientation"};
static const property extension_digest = {"xmpNote", NOTE_NAMESPACE, "HasExtendedXMP"};

/* Offsets into a packet. */
typedef struct span {
    size_t start, end;
} span;

/* A new string of the name as this packet spells it: with the prefix of xmlns:PREFIX="URI". */
static char *qualified_name(const char *packet, const property *wanted) {
    for (const char *at = packet; (at = strstr(at, "xmlns:"));) {
        const char *prefix = at + strlen("xmlns:");
        size_t length = strcspn(prefix, "=" SPACE);
        at = prefix + length + strspn(prefix + length, "=\"'" SPACE);
        if (strncmp(at, wanted->uri, strlen(wanted->uri)) == 0 && strchr("\"'", at[strlen(wanted->uri)]))
            return format_text("%.*s:%s", (int)length, prefix, wanted->name);
    }
    return format_text("%s:%s", wanted->prefix, wanted->name);
}

/* These two take where a name ends, set the value's bounds, and give where the property ends, or NULL. */
static const char *scan_attribute(const char *at, const char *value[2]) {
    at += strspn(at, SPACE);
    if (*at != '=')
        return NULL;
    at += 1 + strspn(at + 1, SPACE);
    if ((*at != '"' && *at != '\'') || !(value[1] = strchr(at + 1, *at)))
        return NULL;
    value[0] = at + 1;
    return value[1] + 1;
}

static const char *scan_element(const char *at, const char *name, const char *value[2]) {
    if (!strchr(">" SPACE, *at) || !(at = strchr(at, '>')) || at[-1] == '/')
        return NULL;
    char *closing = format_text("</%s", name);
    value[0] = at + 1;
    value[1] = strstr(at, closing);
    free(closing);
    return value[1] && (at = strchr(value[1], '>')) ? at + 1 : NULL;
}

/* Finds a property from offset `from` on, written as NAME="VALUE" or as <NAME>VALUE</NAME>. */
static bool find(bytes xmp, size_t from, const property *wanted, span *whole, span *value) {
    if (!xmp.size)
        return false;
    const char *packet = (const char *)xmp.data, *at = packet + from, *end = NULL, *bounds[2];
    char *name = qualified_name(packet, wanted);
    while (!end && *at && (at = strstr(at + 1, name)))
        end = at[-1] == '<'           ? scan_element(at + strlen(name), name, bounds)
              : strchr(SPACE, at[-1]) ? scan_attribute(at + strlen(name), bounds)
                                      : NULL;
    free(name);
    if (!end)
        return false;
    *whole = (span){(size_t)(at - 1 - packet), (size_t)(end - packet)};
    *value = (span){(size_t)(bounds[0] - packet), (size_t)(bounds[1] - packet)};
    return true;
}

static void splice(bytes *xmp, span old, const void *text, size_t length) {
    bytes edited = {0};
    append_bytes(&edited, xmp->data, old.start);
    append_bytes(&edited, text, length);
    append_bytes(&edited, xmp->data + old.end, xmp->size - old.end);
    free(xmp->data);
    *xmp = edited;
}

static void set_number(bytes *xmp, const property *wanted, int64_t number) {
    char text[24];
    size_t length = (size_t)snprintf(text, sizeof text, "%" PRId64, number);
    span whole, value;
    for (size_t from = 0; find(*xmp, from, wanted, &whole, &value); from = value.start)
        splice(xmp, value, text, length);
}

static void remove_property(bytes *xmp, const property *wanted) {
    span whole, value;
    if (find(*xmp, 0, wanted, &whole, &value))
        splice(xmp, whole, "", 0);
}

long xmp_orientation(bytes xmp) {
    span whole, value;
    return find(xmp, 0, &orientation, &whole, &value) ? strtol((const char *)xmp.data + value.start, NULL, 10) : 0;
}

/* What a phone keeps of a portrait, in base64: a second copy of the photo, and its depth. */
static const property copies[] = {{"GImage", "http://ns.google.com/photos/1.0/image/", "Data"},
                                  {"GDepth", "http://ns.google.com/photos/1.0/depthmap/", "Data"},
                                  {"GDepth", "http://ns.google.com/photos/1.0/depthmap/", "Confidence"}};

bool xmp_holds_pictures(bytes xmp) {
    span whole, value;
    for (size_t i = 0; i < COUNT_OF(copies); i++)
        if (find(xmp, 0, &copies[i], &whole, &value))
            return true;
    return false;
}

bytes xmp_for_result(bytes xmp, int64_t width, int64_t height) {
    static const property stale[] = {{"xmp", "http://ns.adobe.com/xap/1.0/", "Thumbnails"},
                                     {"hdrgm", "http://ns.adobe.com/hdr-gain-map/1.0/", "Version"},
                                     {"Container", "http://ns.google.com/photos/1.0/container/", "Directory"},
                                     {CAMERA, "MotionPhoto"},
                                     {CAMERA, "MicroVideo"}};
    bytes result = copy_bytes(xmp);
    set_number(&result, &orientation, 1);
    set_number(&result, &(property){TIFF, "ImageWidth"}, width);
    set_number(&result, &(property){TIFF, "ImageLength"}, height);
    set_number(&result, &(property){EXIF, "PixelXDimension"}, width);
    set_number(&result, &(property){EXIF, "PixelYDimension"}, height);
    for (size_t i = 0; i < COUNT_OF(stale); i++)
        remove_property(&result, &stale[i]);
    for (size_t i = 0; i < COUNT_OF(copies); i++)
        remove_property(&result, &copies[i]);
    return result;
}

const char *xmp_extension_digest(bytes xmp) {
    span whole, value;
    bool is_found = find(xmp, 0, &extension_digest, &whole, &value) && value.end - value.start == XMP_DIGEST_LENGTH;
    return is_found ? (const char *)xmp.data + value.start : NULL;
}

/* Each packet's rdf:RDF holds descriptions. The extension's are put at the end of the other's. */
bytes xmp_joined(bytes xmp, bytes extension) {
    static const property root = {"rdf", "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "RDF"};
    bytes result = copy_bytes(xmp);
    span whole, own, added;
    if (find(extension, 0, &root, &whole, &added)) {
        remove_property(&result, &extension_digest);
        if (find(result, 0, &root, &whole, &own))
            splice(&result, (span){own.end, own.end}, extension.data + added.start, added.end - added.start);
    }
    return result;
}

bytes xmp_pointing_to(bytes extension) {
    cmsProfileID md5;
    cmsHANDLE state = checked(cmsMD5alloc(NULL));
    cmsMD5add(state, extension.data, (cmsUInt32Number)extension.size);
    cmsMD5finish(&md5, state);
    char digest[XMP_DIGEST_LENGTH + 1];
    for (size_t i = 0; i < sizeof md5.ID8; i++)
        snprintf(digest + 2 * i, 3, "%02X", md5.ID8[i]);
    char *text = format_text("<x:xmpmeta xmlns:x=\"adobe:ns:meta/\">"
                             "<rdf:RDF xmlns:rdf=\"http://www.w3.org/1999/02/22-rdf-syntax-ns#\">"
                             "<rdf:Description rdf:about=\"\" xmlns:xmpNote=\"" NOTE_NAMESPACE "\" "
                             "xmpNote:HasExtendedXMP=\"%s\"/></rdf:RDF></x:xmpmeta>",
                             digest);
    return (bytes){(unsigned char *)text, strlen(text)};
}
