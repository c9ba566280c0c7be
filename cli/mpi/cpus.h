#ifndef CLI_MPI_CPUS_H
#define CLI_MPI_CPUS_H

#include <mpi.h>

/* How the ranks on this rank's host are bound to its CPUs. */
typedef struct host_cpus {
    int own;    /* This rank's share: a CPU that several may use is divided among them. At least 1. */
    int bound;  /* Those that some rank may use. */
    int usable; /* Those that the job could use, given its cpuset and its quota. */
} host_cpus;

/* Collective. */
host_cpus survey_cpus(MPI_Comm communicator);

#endif
