#ifndef DIA_BASE_STALE_DRAFTS_H
#define DIA_BASE_STALE_DRAFTS_H

/* A draft that needs a name has this one, with its process and a time. Its writer holds flock() on it throughout. */
#define DIA_DRAFT_PREFIX ".diabolo-"
#define DIA_DRAFT_SUFFIX ".draft"

#endif
