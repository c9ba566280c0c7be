/* The collective operations, each as one of MPI's. */

#include <diabolo/mpi.h>

#include <stdio.h>
#include <stdlib.h>

/* MPI counts in int, so larger operands go in pieces. */
enum { LARGEST_PIECE = 1 << 30 };

/* Collectives on one communicator must have one order, so the sums have their own. */
enum { WAITS, SUMS, COMMUNICATORS };

typedef struct connection {
    MPI_Comm communicators[COMMUNICATORS];
    MPI_Datatype triple;
    MPI_Op merge;
    MPI_Request requests[2 * DIA_MAX_SUMS];
    int request_count;
    int failure; /* the first, after which MPI's state is undefined */
} connection;

static bool goes_on(connection *self, int code) {
    self->failure = code;
    return code == MPI_SUCCESS;
}

/* Makes a call unless one has failed, and says whether all is well. */
#define CALL(self, call) ((self)->failure == MPI_SUCCESS && goes_on(self, call))

static dia_status refuse(dia_error *error, dia_status status, const char *message) {
    if (error) {
        error->code = status;
        snprintf(error->message, sizeof error->message, "%s", message);
    }
    return status;
}

static dia_status outcome(const connection *self, dia_error *error) {
    if (self->failure == MPI_SUCCESS)
        return DIA_OK;
    char text[MPI_MAX_ERROR_STRING] = "MPI has failed";
    int length;
    MPI_Error_string(self->failure, text, &length);
    return refuse(error, DIA_ERROR_IO, text);
}

static int piece_of(size_t left) {
    return left < LARGEST_PIECE ? (int)left : LARGEST_PIECE;
}

static void merge(void *lower, void *higher, int *triples, MPI_Datatype *type) {
    (void)type;
    dia_merge_moments(lower, higher, (size_t)*triples);
}

static dia_status reduce(void *user, double *values, size_t count, dia_combination how, dia_error *error) {
    connection *self = user;
    bool merges = how == DIA_COMBINE_MOMENTS;
    MPI_Op op = merges ? self->merge : how == DIA_COMBINE_SUM ? MPI_SUM : MPI_MIN;
    size_t width = merges ? 3 : 1;
    for (size_t at = 0; at < count / width; at += LARGEST_PIECE)
        if (!CALL(self, MPI_Allreduce(MPI_IN_PLACE, values + at * width, piece_of(count / width - at),
                                      merges ? self->triple : MPI_DOUBLE, op, self->communicators[WAITS])))
            break;
    return outcome(self, error);
}

static dia_status broadcast(void *user, void *data, size_t bytes, int root, dia_error *error) {
    connection *self = user;
    for (size_t at = 0; at < bytes; at += LARGEST_PIECE)
        if (!CALL(self, MPI_Bcast((char *)data + at, piece_of(bytes - at), MPI_BYTE, root, self->communicators[WAITS])))
            break;
    return outcome(self, error);
}

/* Open MPI sums in place along a tree, which sends the whole at each level, and otherwise by halving. */
static dia_status start_sum(void *user, const float *own, float *sums, size_t count, dia_error *error) {
    connection *self = user;
    for (size_t at = 0; at < count; at += LARGEST_PIECE) {
        if (self->request_count == 2 * DIA_MAX_SUMS)
            self->failure = MPI_ERR_COUNT;
        if (!CALL(self, MPI_Iallreduce(own + at, sums + at, piece_of(count - at), MPI_FLOAT, MPI_SUM,
                                       self->communicators[SUMS], &self->requests[self->request_count])))
            break;
        self->request_count++;
    }
    return outcome(self, error);
}

static dia_status advance_sums(void *user, bool waits, dia_error *error) {
    connection *self = user;
    int count = self->request_count, are_done = true;
    if (count &&
        CALL(self, waits ? MPI_Waitall(count, self->requests, MPI_STATUSES_IGNORE)
                         : MPI_Testall(count, self->requests, &are_done, MPI_STATUSES_IGNORE)) &&
        are_done)
        self->request_count = 0;
    return outcome(self, error);
}

static void release(void *user) {
    connection *self = user;
    int is_finalised = true;
    MPI_Finalized(&is_finalised);
    for (int i = 0; !is_finalised && self->failure == MPI_SUCCESS && i < COMMUNICATORS; i++)
        MPI_Comm_free(&self->communicators[i]);
    if (!is_finalised && self->triple != MPI_DATATYPE_NULL)
        MPI_Type_free(&self->triple);
    if (!is_finalised && self->merge != MPI_OP_NULL)
        MPI_Op_free(&self->merge);
    free(self);
}

static dia_status check_communicator(MPI_Comm communicator, dia_error *error) {
    int is_initialised = false, is_finalised = true, joins_groups = true;
    MPI_Initialized(&is_initialised);
    MPI_Finalized(&is_finalised);
    if (!is_initialised || is_finalised)
        return refuse(error, DIA_ERROR_ARGUMENT, "MPI is not running: this call comes after MPI_Init_thread()");
    if (communicator == MPI_COMM_NULL || MPI_Comm_test_inter(communicator, &joins_groups) != MPI_SUCCESS ||
        joins_groups)
        return refuse(error, DIA_ERROR_ARGUMENT, "the communicator is null, or joins two groups");
    return DIA_OK;
}

/* Merging is declared not to commute, so that each pair of ranks rounds alike. */
static bool connect_to(connection *self, MPI_Comm communicator, dia_transport *transport) {
    *self = (connection){.triple = MPI_DATATYPE_NULL, .merge = MPI_OP_NULL, .failure = MPI_SUCCESS};
    *transport = (dia_transport){sizeof *transport, 0, 1, self, reduce, broadcast, start_sum, advance_sums, release};
    return CALL(self, MPI_Comm_dup(communicator, &self->communicators[WAITS])) &&
           CALL(self, MPI_Comm_dup(communicator, &self->communicators[SUMS])) &&
           CALL(self, MPI_Comm_rank(communicator, &transport->index)) &&
           CALL(self, MPI_Comm_size(communicator, &transport->count)) &&
           CALL(self, MPI_Type_contiguous(3, MPI_DOUBLE, &self->triple)) &&
           CALL(self, MPI_Type_commit(&self->triple)) && CALL(self, MPI_Op_create(merge, false, &self->merge));
}

dia_ranks *dia_ranks_from_mpi(MPI_Comm communicator, dia_error *error) {
    if (check_communicator(communicator, error) != DIA_OK)
        return NULL;
    connection *self = malloc(sizeof *self);
    if (!self) {
        refuse(error, DIA_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    dia_transport transport;
    dia_ranks *ranks = connect_to(self, communicator, &transport) ? dia_ranks_new(&transport, error) : NULL;
    if (!ranks) {
        outcome(self, error);
        release(self);
    }
    return ranks;
}
