#ifndef CLI_FORMATS_XMP_H
#define CLI_FORMATS_XMP_H

/* An XMP packet is edited as text, so that all else in it stays byte for byte. It may be empty. Results are new. */

#include "common/files.h"

enum { XMP_DIGEST_LENGTH = 32 };

/* 0 if it states none. */
long xmp_orientation(bytes xmp);

/* Whether it holds a copy of the picture, or a depth map. */
bool xmp_holds_pictures(bytes xmp);

/* For an upright picture of this size, without those, or the thumbnails, gain map or film that the old file held. */
bytes xmp_for_result(bytes xmp, int64_t width, int64_t height);

/* The digest by which a packet names its extension, or NULL. It lies in the packet. */
const char *xmp_extension_digest(bytes xmp);

/* One packet with the properties of both. */
bytes xmp_joined(bytes xmp, bytes extension);

/* A packet that only names its extension. */
bytes xmp_pointing_to(bytes extension);

#endif
