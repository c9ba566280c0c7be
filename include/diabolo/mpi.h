/** @file
 * Ranks over MPI. This is a library of its own, `pkg-config diabolo-mpi`, and diabolo.h does not include it.
 */
#ifndef DIABOLO_MPI_H
#define DIABOLO_MPI_H

#include <diabolo/ranks.h>
#include <mpi.h>

/** Collective: the ranks of an intracommunicator. Free them with dia_ranks_free(), before MPI_Finalize().
 *
 * They work on duplicates, which inherit its error handler and never meet the caller's messages. Only the
 * thread that calls diabolo calls MPI, so MPI_THREAD_FUNNELED is enough if that is the main one.
 */
DIA_API dia_ranks *dia_ranks_from_mpi(MPI_Comm communicator, dia_error *error);

#endif
